; An instance of an exported model. header.h documents the `api.` functions, which linking.py gives
; the user's prefix. tables.py fills in the numbers and the tables.

%Handle = type { ptr, ptr, i64, ptr, ptr, i64, i64, ptr }   ; as in runtime/pool.py

%Instance = type {
  %Handle,                ; 0 the `struct pool`
  ptr,                    ; 1 state: the parameters with zeros between them, then the prepacked buffers
  ptr,                    ; 2 arena
  [$slot_count x ptr],    ; 3 slots: those of each variant in turn
  i64                     ; 4 stale: a bit for each variant whose next run must prepack first
}

%Size = type { [$most_axes x i64], i64, i64 }     ; an input's or an output's shape, elements and bytes

%Variant = type {
  ptr,                    ; 0 run
  ptr,                    ; 1 prepack
  i64,                    ; 2 its first slot
  i64,                    ; 3 which of its slots is for its table of sizes
  i32                     ; 4 how many faults the variants before it have
}

; A part of the state. The parameters are listed first, in the order of the weights file.
%Buffer = type {
  i64,                    ; 0 slot
  i64,                    ; 1 bytes
  i64,                    ; 2 offset
  i64,                    ; 3 a bit for each variant that prepacks it
  ptr                     ; 4 name
}

$tables

declare void @parallel(ptr, ptr, ptr, i64, ptr, i64)
declare void @ready_pool()

declare ptr @aligned_alloc(i64, i64)
declare i64 @sysconf(i32)
declare i32 @strcmp(ptr, ptr)

; `api.run`, once dispatch.py has chosen a variant, and filled in the arrays' sizes and its table.
define i32 @run_variant(ptr %instance, ptr %arrays, i64 %number, ptr %sizes, ptr %table) nounwind {
entry:
  %variant.at = getelementptr %Variant, ptr @variants, i64 %number
  %variant = load %Variant, ptr %variant.at
  %first.slot = extractvalue %Variant %variant, 2
  %slots = getelementptr %Instance, ptr %instance, i64 0, i32 3, i64 %first.slot
  %table.slot = extractvalue %Variant %variant, 3
  %table.at = getelementptr ptr, ptr %slots, i64 %table.slot
  store ptr %table, ptr %table.at
  br label %check

check:
  %index = phi i64 [ 0, %entry ], [ %next, %bind ]
  %more = icmp ult i64 %index, $port_count
  br i1 %more, label %fetch, label %bound

fetch:
  %array.at = getelementptr ptr, ptr %arrays, i64 %index
  %array = load ptr, ptr %array.at
  %bytes.at = getelementptr %Size, ptr %sizes, i64 %index, i32 2
  %bytes = load i64, ptr %bytes.at
  %is.null = icmp eq ptr %array, null
  %has.elements = icmp ne i64 %bytes, 0
  %is.missing = and i1 %is.null, %has.elements
  br i1 %is.missing, label %missing, label %present

present:
  %is.output = icmp uge i64 %index, $input_count
  %is.written = and i1 %is.output, %has.elements
  br i1 %is.written, label %compare, label %bind

compare:
  %overlaps = call i1 @overlaps_any(ptr %array, i64 %bytes, ptr %arrays, ptr %sizes, i64 %index)
  br i1 %overlaps, label %overlap, label %bind

bind:
  %skipped = select i1 %is.output, i64 $parameter_count, i64 0
  %slot = add i64 %index, %skipped
  %slot.at = getelementptr ptr, ptr %slots, i64 %slot
  store ptr %array, ptr %slot.at
  %next = add i64 %index, 1
  br label %check

bound:
  %arena.at = getelementptr %Instance, ptr %instance, i64 0, i32 2
  %arena = load ptr, ptr %arena.at
  %stale.at = getelementptr %Instance, ptr %instance, i64 0, i32 4
  %stale = load i64, ptr %stale.at
  %own.bit = shl i64 1, %number
  %stale.bit = and i64 %stale, %own.bit
  %is.stale = icmp ne i64 %stale.bit, 0
  br i1 %is.stale, label %prepack, label %run

prepack:
  %symgrad_prepack = extractvalue %Variant %variant, 1
  call i32 %symgrad_prepack(ptr %slots, ptr %arena, ptr %instance)
  %others = xor i64 %stale, %own.bit
  store i64 %others, ptr %stale.at
  br label %run

run:
  %symgrad_run = extractvalue %Variant %variant, 0
  %fault = call i32 %symgrad_run(ptr %slots, ptr %arena, ptr %instance)
  call void @trim_tapes(ptr %instance)
  %earlier.faults = extractvalue %Variant %variant, 4
  %numbered = add i32 %fault, %earlier.faults
  %is.fault = icmp sgt i32 %fault, 0
  %status = select i1 %is.fault, i32 %numbered, i32 %fault
  ret i32 %status

missing:
  ret i32 $NULL_ARRAY

overlap:
  ret i32 $OVERLAP
}

; Whether these bytes share any with the first `count` arrays.
define i1 @overlaps_any(ptr %start, i64 %bytes, ptr %arrays, ptr %sizes, i64 %count) nounwind {
entry:
  %end = getelementptr i8, ptr %start, i64 %bytes
  br label %check

check:
  %index = phi i64 [ 0, %entry ], [ %next, %compare ]
  %more = icmp ult i64 %index, %count
  br i1 %more, label %compare, label %done

compare:
  %other.at = getelementptr ptr, ptr %arrays, i64 %index
  %other = load ptr, ptr %other.at
  %other.bytes.at = getelementptr %Size, ptr %sizes, i64 %index, i32 2
  %other.bytes = load i64, ptr %other.bytes.at
  %other.end = getelementptr i8, ptr %other, i64 %other.bytes
  %starts.before = icmp ult ptr %start, %other.end
  %ends.after = icmp ugt ptr %end, %other
  %has.elements = icmp ne i64 %other.bytes, 0
  %meets = and i1 %starts.before, %ends.after
  %overlaps = and i1 %meets, %has.elements
  %next = add i64 %index, 1
  br i1 %overlaps, label %done, label %check

done:
  ret i1 %more
}

define i32 @api.set_threads(ptr %instance, i32 %count) nounwind {
entry:
  %workers = sub i32 %count, 1
  %in.range = icmp ult i32 %workers, $max_threads
  br i1 %in.range, label %allocate, label %refuse

allocate:
  %threads = zext i32 %count to i64
  %scratch.bytes = mul i64 %threads, $scratch_bytes
  %bytes = add i64 %scratch.bytes, $arena_bytes
  %arena = call ptr @aligned_alloc(i64 $alignment, i64 %bytes)
  %failed = icmp eq ptr %arena, null
  br i1 %failed, label %no.memory, label %replace

replace:
  %arena.at = getelementptr %Instance, ptr %instance, i64 0, i32 2
  %old.arena = load ptr, ptr %arena.at
  call void @free(ptr %old.arena)
  store ptr %arena, ptr %arena.at
  %threads.at = getelementptr %Instance, ptr %instance, i64 0, i32 0, i32 2
  store i64 %threads, ptr %threads.at
  %is.alone = icmp eq i32 %workers, 0
  br i1 %is.alone, label %done, label %share

share:
  call void @ready_pool()
  br label %done

done:
  ret i32 $OK

refuse:
  ret i32 $BAD_THREADS

no.memory:
  ret i32 $NO_MEMORY
}

define i32 @api.get(ptr %instance, ptr %name, ptr %data, i64 %bytes) nounwind {
entry:
  %index = call i64 @find_parameter(ptr %name, i64 %bytes)
  %unknown = icmp slt i64 %index, 0
  br i1 %unknown, label %refuse, label %copy

copy:
  %value = call ptr @buffer_address(ptr %instance, i64 %index)
  call void @llvm.memcpy.p0.p0.i64(ptr %data, ptr %value, i64 %bytes, i1 false)
  ret i32 $OK

refuse:
  ret i32 $NO_PARAMETER
}

define i32 @api.set(ptr %instance, ptr %name, ptr %data, i64 %bytes) nounwind {
entry:
  %index = call i64 @find_parameter(ptr %name, i64 %bytes)
  %unknown = icmp slt i64 %index, 0
  br i1 %unknown, label %refuse, label %copy

copy:
  %value = call ptr @buffer_address(ptr %instance, i64 %index)
  call void @llvm.memcpy.p0.p0.i64(ptr %value, ptr %data, i64 %bytes, i1 false)
  %readers.at = getelementptr %Buffer, ptr @buffers, i64 %index, i32 3
  %readers = load i64, ptr %readers.at
  %stale.at = getelementptr %Instance, ptr %instance, i64 0, i32 4
  %was.stale = load i64, ptr %stale.at
  %stale = or i64 %was.stale, %readers
  store i64 %stale, ptr %stale.at
  ret i32 $OK

refuse:
  ret i32 $NO_PARAMETER
}

define ptr @api.message(i32 %status) nounwind {
  %position = sub i32 %status, $least_status
  %bounded = call i32 @llvm.umin.i32(i32 %position, i32 $status_count)   ; the last is for the rest
  %message.at = getelementptr ptr, ptr @messages, i32 %bounded
  %message = load ptr, ptr %message.at
  ret ptr %message
}

define void @api.free(ptr %instance) nounwind {
entry:
  %is.null = icmp eq ptr %instance, null
  br i1 %is.null, label %done, label %release

release:
  %state = call ptr @state_of(ptr %instance)
  %arena.at = getelementptr %Instance, ptr %instance, i64 0, i32 2
  %arena = load ptr, ptr %arena.at
  call void @free_tapes(ptr %instance)
  call void @free(ptr %state)
  call void @free(ptr %arena)
  call void @free(ptr %instance)
  br label %done

done:
  ret void
}

; An instance with one thread, whose parameters are zeros. It is null if memory is short.
define ptr @new_instance() nounwind {
entry:
  %size = ptrtoint ptr getelementptr (%Instance, ptr null, i64 1) to i64
  %instance = call ptr @calloc(i64 1, i64 %size)
  %no.instance = icmp eq ptr %instance, null
  br i1 %no.instance, label %fail, label %allocate

allocate:
  store %Handle { ptr @parallel, ptr @never_stop, i64 0, ptr @reserve_tape, ptr null, i64 0, i64 0, ptr null }, ptr %instance
  %state = call ptr @aligned_alloc(i64 $alignment, i64 $state_bytes)
  %state.at = getelementptr %Instance, ptr %instance, i64 0, i32 1
  store ptr %state, ptr %state.at
  %status = call i32 @api.set_threads(ptr %instance, i32 1)
  %no.state = icmp eq ptr %state, null
  %no.arena = icmp ne i32 %status, $OK
  %failed = or i1 %no.state, %no.arena
  br i1 %failed, label %fail, label %fill

fill:
  call void @llvm.memset.p0.i64(ptr %state, i8 0, i64 $parameter_bytes, i1 false)
  %stale.at = getelementptr %Instance, ptr %instance, i64 0, i32 4
  store i64 -1, ptr %stale.at
  %slots = getelementptr %Instance, ptr %instance, i64 0, i32 3
  %slots.bytes = mul i64 $slot_count, 8
  call void @llvm.memcpy.p0.p0.i64(ptr %slots, ptr @constant_slots, i64 %slots.bytes, i1 false)
  br label %check

check:
  %index = phi i64 [ 0, %fill ], [ %next, %bind ]
  %more = icmp ult i64 %index, $buffer_count
  br i1 %more, label %bind, label %done

bind:
  %slot.number.at = getelementptr %Buffer, ptr @buffers, i64 %index, i32 0
  %slot = load i64, ptr %slot.number.at
  %slot.at = getelementptr ptr, ptr %slots, i64 %slot
  %address = call ptr @buffer_address(ptr %instance, i64 %index)
  store ptr %address, ptr %slot.at
  %next = add i64 %index, 1
  br label %check

done:
  ret ptr %instance

fail:
  call void @api.free(ptr %instance)
  ret ptr null
}

define i32 @no_prepacking(ptr %slots, ptr %arena, ptr %pool) nounwind {
  ret i32 0
}

define i32 @never_stop(ptr %pool) nounwind {
  ret i32 0
}

; Tapes may take half of the machine's memory. A system that overcommits would grant more.
define i32 @check_tape_room(ptr %pool, i64 %growth, i64 %held) nounwind {
  %pages = call i64 @sysconf(i32 85)              ; _SC_PHYS_PAGES
  %page.bytes = call i64 @sysconf(i32 30)         ; _SC_PAGESIZE
  %memory = mul i64 %pages, %page.bytes
  %allowed = lshr i64 %memory, 1
  %total = add i64 %held, %growth
  %fits = icmp ule i64 %total, %allowed
  %status = select i1 %fits, i32 $OK, i32 $NO_MEMORY
  ret i32 %status
}

define i32 @refuse_tape() nounwind {
  ret i32 $NO_MEMORY
}

define ptr @state_of(ptr %instance) nounwind {
  %state.at = getelementptr %Instance, ptr %instance, i64 0, i32 1
  %state = load ptr, ptr %state.at
  ret ptr %state
}

define ptr @buffer_address(ptr %instance, i64 %index) nounwind {
  %offset.at = getelementptr %Buffer, ptr @buffers, i64 %index, i32 2
  %offset = load i64, ptr %offset.at
  %state = call ptr @state_of(ptr %instance)
  %address = getelementptr i8, ptr %state, i64 %offset
  ret ptr %address
}

define i64 @buffer_bytes(i64 %index) nounwind {
  %bytes.at = getelementptr %Buffer, ptr @buffers, i64 %index, i32 1
  %bytes = load i64, ptr %bytes.at
  ret i64 %bytes
}

; The index of the parameter that has this name and so many bytes, or else -1.
define i64 @find_parameter(ptr %name, i64 %bytes) nounwind {
entry:
  br label %check

check:
  %index = phi i64 [ 0, %entry ], [ %next, %compare ]
  %more = icmp ult i64 %index, $parameter_count
  br i1 %more, label %compare, label %none

compare:
  %buffer.at = getelementptr %Buffer, ptr @buffers, i64 %index
  %buffer = load %Buffer, ptr %buffer.at
  %own.bytes = extractvalue %Buffer %buffer, 1
  %own.name = extractvalue %Buffer %buffer, 4
  %order = call i32 @strcmp(ptr %name, ptr %own.name)
  %same.name = icmp eq i32 %order, 0
  %same.bytes = icmp eq i64 %bytes, %own.bytes
  %matches = and i1 %same.name, %same.bytes
  %next = add i64 %index, 1
  br i1 %matches, label %found, label %check

found:
  ret i64 %index

none:
  ret i64 -1
}
