; Reads and writes an instance's weights, in the format that weights.py describes.

@reading = constant [3 x i8] c"rb\00"
@creating = constant [4 x i8] c"wbx\00"
@draft.format = constant [15 x i8] c"%s.%d.%p.draft\00"
@checksum.format = constant [15 x i8] c"%016llx%016llx\00"

; The parts of a file's head, of which only the checksum ever changes.
@head.start = external constant i8
@head.end = external constant i8

declare ptr @new_instance()
declare ptr @state_of(ptr)
declare ptr @buffer_address(ptr, i64)
declare i64 @buffer_bytes(i64)
declare void @api.free(ptr)

declare void @free(ptr)
declare i32 @memcmp(ptr, ptr, i64)
declare i32 @snprintf(ptr, i64, ptr, ...)
declare i32 @asprintf(ptr, ptr, ...)
declare ptr @fopen(ptr, ptr)
declare ptr @fmemopen(ptr, i64, ptr)
declare i64 @fread(ptr, i64, i64, ptr)
declare i64 @fwrite(ptr, i64, i64, ptr)
declare i32 @fgetc(ptr)
declare i32 @feof(ptr)
declare i32 @ferror(ptr)
declare i32 @fflush(ptr)
declare i32 @fileno(ptr)
declare i32 @fsync(i32)
declare i32 @fclose(ptr)
declare i32 @rename(ptr, ptr)
declare i32 @remove(ptr)
declare i32 @getpid()

define i32 @api.load(ptr %result, ptr %path) nounwind {
  %file = call ptr @fopen(ptr %path, ptr @reading)
  %status = call i32 @load_and_close(ptr %result, ptr %file)
  ret i32 %status
}

define i32 @api.load_memory(ptr %result, ptr %data, i64 %bytes) nounwind {
  %file = call ptr @fmemopen(ptr %data, i64 %bytes, ptr @reading)
  %status = call i32 @load_and_close(ptr %result, ptr %file)
  ret i32 %status
}

define i32 @load_and_close(ptr %result, ptr %file) nounwind {
entry:
  store ptr null, ptr %result
  %not.open = icmp eq ptr %file, null
  br i1 %not.open, label %unopened, label %allocate

allocate:
  %instance = call ptr @new_instance()
  %no.memory = icmp eq ptr %instance, null
  br i1 %no.memory, label %close, label %read

read:
  %verdict = call i32 @read_weights(ptr %instance, ptr %file)
  %error = call i32 @ferror(ptr %file)
  %unreadable = icmp ne i32 %error, 0
  %outcome = select i1 %unreadable, i32 $FILE_ERROR, i32 %verdict
  %is.loaded = icmp eq i32 %outcome, $OK
  br i1 %is.loaded, label %keep, label %discard

keep:
  store ptr %instance, ptr %result
  br label %close

discard:
  call void @api.free(ptr %instance)
  br label %close

close:
  %status = phi i32 [ $NO_MEMORY, %allocate ], [ $OK, %keep ], [ %outcome, %discard ]
  call i32 @fclose(ptr %file)
  ret i32 %status

unopened:
  ret i32 $FILE_ERROR
}

define i32 @read_weights(ptr %instance, ptr %file) nounwind {
entry:
  %stored = alloca [32 x i8]
  %actual = alloca [33 x i8]
  %starts.alike = call i1 @continues_with(ptr %file, ptr @head.start, i64 $head_start_bytes)
  call i64 @fread(ptr %stored, i64 1, i64 32, ptr %file)
  %ends.alike = call i1 @continues_with(ptr %file, ptr @head.end, i64 $head_end_bytes)
  %is.ours = and i1 %starts.alike, %ends.alike
  br i1 %is.ours, label %values, label %foreign

values:
  call void @transfer_parameters(ptr %instance, ptr %file, ptr @fread)
  %ended.early = call i32 @feof(ptr %file)
  %following = call i32 @fgetc(ptr %file)
  call void @checksum(ptr %instance, ptr %actual)
  %difference = call i32 @memcmp(ptr %stored, ptr %actual, i64 32)
  %flaws = or i32 %ended.early, %difference
  %is.flawed = icmp ne i32 %flaws, 0
  %is.too.long = icmp sge i32 %following, 0
  %is.damaged = or i1 %is.flawed, %is.too.long
  %status = select i1 %is.damaged, i32 $DAMAGED_WEIGHTS, i32 $OK
  ret i32 %status

foreign:
  ret i32 $WRONG_WEIGHTS
}

; Whether these are the next bytes of a file.
define i1 @continues_with(ptr %file, ptr %expected, i64 %bytes) nounwind {
entry:
  br label %check

check:
  %index = phi i64 [ 0, %entry ], [ %next, %compare ]
  %at.end = icmp eq i64 %index, %bytes
  br i1 %at.end, label %done, label %compare

compare:
  %byte.at = getelementptr i8, ptr %expected, i64 %index
  %byte = load i8, ptr %byte.at
  %wanted = zext i8 %byte to i32
  %found = call i32 @fgetc(ptr %file)
  %matches = icmp eq i32 %found, %wanted
  %next = add i64 %index, 1
  br i1 %matches, label %check, label %done

done:
  ret i1 %at.end
}

; Saves atomically: writes and syncs a temporary file beside the target, and renames it.
define i32 @api.save(ptr %instance, ptr %path) nounwind {
entry:
  %draft.at = alloca ptr
  %process = call i32 @getpid()
  %length = call i32 (ptr, ptr, ...) @asprintf(ptr %draft.at, ptr @draft.format, ptr %path, i32 %process, ptr %instance)
  %no.name = icmp slt i32 %length, 0
  br i1 %no.name, label %no.memory, label %open

open:
  %draft = load ptr, ptr %draft.at
  call i32 @remove(ptr %draft)                    ; left by a killed process with the same pid
  %file = call ptr @fopen(ptr %draft, ptr @creating)
  %not.open = icmp eq ptr %file, null
  br i1 %not.open, label %done, label %write

write:
  %is.written = call i1 @write_and_close(ptr %instance, ptr %file)
  br i1 %is.written, label %replace, label %discard

replace:
  %error = call i32 @rename(ptr %draft, ptr %path)
  %is.replaced = icmp eq i32 %error, 0
  br i1 %is.replaced, label %done, label %discard

discard:
  call i32 @remove(ptr %draft)
  br label %done

done:
  %status = phi i32 [ $FILE_ERROR, %open ], [ $OK, %replace ], [ $FILE_ERROR, %discard ]
  call void @free(ptr %draft)
  ret i32 %status

no.memory:
  ret i32 $NO_MEMORY
}

define i1 @write_and_close(ptr %instance, ptr %file) nounwind {
  %digits = alloca [33 x i8]
  call void @checksum(ptr %instance, ptr %digits)
  call i64 @fwrite(ptr @head.start, i64 1, i64 $head_start_bytes, ptr %file)
  call i64 @fwrite(ptr %digits, i64 1, i64 32, ptr %file)
  call i64 @fwrite(ptr @head.end, i64 1, i64 $head_end_bytes, ptr %file)
  call void @transfer_parameters(ptr %instance, ptr %file, ptr @fwrite)
  call i32 @fflush(ptr %file)
  %write.error = call i32 @ferror(ptr %file)
  %descriptor = call i32 @fileno(ptr %file)
  %sync.error = call i32 @fsync(i32 %descriptor)
  %close.error = call i32 @fclose(ptr %file)
  %either = or i32 %write.error, %sync.error
  %any = or i32 %either, %close.error
  %is.written = icmp eq i32 %any, 0
  ret i1 %is.written
}

; Calls `fread` or `fwrite` for each parameter. A failure stays in the stream's flags.
define void @transfer_parameters(ptr %instance, ptr %file, ptr %transfer) nounwind {
entry:
  br label %check

check:
  %index = phi i64 [ 0, %entry ], [ %next, %one ]
  %more = icmp ult i64 %index, $parameter_count
  br i1 %more, label %one, label %done

one:
  %value = call ptr @buffer_address(ptr %instance, i64 %index)
  %bytes = call i64 @buffer_bytes(i64 %index)
  call i64 %transfer(ptr %value, i64 1, i64 %bytes, ptr %file)
  %next = add i64 %index, 1
  br label %check

done:
  ret void
}

; Writes `_checksum` of weights.py: 32 digits, and then a zero byte.
define void @checksum(ptr %instance, ptr %digits) nounwind {
entry:
  %state = call ptr @state_of(ptr %instance)
  br label %check

check:
  %offset = phi i64 [ 0, %entry ], [ %next.offset, %add ]
  %sum = phi i64 [ 0, %entry ], [ %next.sum, %add ]
  %sum.of.sums = phi i64 [ 0, %entry ], [ %next.sum.of.sums, %add ]
  %more = icmp ult i64 %offset, $parameter_bytes
  br i1 %more, label %add, label %done

add:
  %word.at = getelementptr i8, ptr %state, i64 %offset
  %word = load i32, ptr %word.at
  %wide = zext i32 %word to i64
  %next.sum = add i64 %sum, %wide
  %next.sum.of.sums = add i64 %sum.of.sums, %next.sum
  %next.offset = add i64 %offset, 4
  br label %check

done:
  call i32 (ptr, i64, ptr, ...) @snprintf(ptr %digits, i64 33, ptr @checksum.format, i64 %sum, i64 %sum.of.sums)
  ret void
}
