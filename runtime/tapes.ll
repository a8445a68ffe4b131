; The memory of a program's tapes, which its `struct pool` owns (see program.py).
;
; The module that includes this supplies `%Handle`, and two functions that give a status:
;   @check_tape_room(pool, growth, held)    0 if tapes of `held` bytes may grow by so much
;   @refuse_tape()                          the status for an allocation that has failed

%Tape = type {
  ptr,        ; 0 data
  i64,        ; 1 its bytes
  ptr         ; 2 the next tape
}

declare ptr @calloc(i64, i64)
declare ptr @realloc(ptr, i64)
declare void @free(ptr)

define i32 @reserve_tape(ptr %pool, i64 %number, i64 %needed, ptr %answer) nounwind {
entry:
  %tape = call ptr @find_tape(ptr %pool, i64 %number)
  %no.tape = icmp eq ptr %tape, null
  br i1 %no.tape, label %refuse, label %compare

compare:
  %bytes.at = getelementptr %Tape, ptr %tape, i64 0, i32 1
  %bytes = load i64, ptr %bytes.at
  %fits = icmp ule i64 %needed, %bytes
  br i1 %fits, label %done, label %ask

ask:                                              ; it doubles up to 16 MiB, and then adds a quarter
  %doubling = call i64 @llvm.umin.i64(i64 %bytes, i64 16777216)
  %quarter = lshr i64 %bytes, 2
  %lacking = sub i64 %needed, %bytes
  %geometric = call i64 @llvm.umax.i64(i64 %doubling, i64 %quarter)
  %least = call i64 @llvm.umax.i64(i64 %lacking, i64 4096)
  %growth = call i64 @llvm.umax.i64(i64 %geometric, i64 %least)
  %held.at = getelementptr %Handle, ptr %pool, i64 0, i32 5
  %held = load i64, ptr %held.at
  %status = call i32 @check_tape_room(ptr %pool, i64 %growth, i64 %held)
  %has.room = icmp eq i32 %status, 0
  br i1 %has.room, label %grow, label %stop

grow:
  %old.data = load ptr, ptr %tape
  %more.bytes = add i64 %bytes, %growth
  %data = call ptr @realloc(ptr %old.data, i64 %more.bytes)
  %no.data = icmp eq ptr %data, null
  br i1 %no.data, label %refuse, label %grown

grown:
  %more.held = add i64 %held, %growth
  store ptr %data, ptr %tape
  store i64 %more.bytes, ptr %bytes.at
  store i64 %more.held, ptr %held.at
  br label %done

done:
  %span = load { ptr, i64 }, ptr %tape
  store { ptr, i64 } %span, ptr %answer
  ret i32 0

stop:
  ret i32 %status

refuse:
  %refusal = call i32 @refuse_tape()
  ret i32 %refusal
}

; The list of tapes is extended as far as this one. The result is null if memory is short.
define internal ptr @find_tape(ptr %pool, i64 %number) nounwind {
entry:
  %first.link = getelementptr %Handle, ptr %pool, i64 0, i32 4
  br label %follow

follow:
  %link = phi ptr [ %first.link, %entry ], [ %next.link, %count ]
  %position = phi i64 [ 0, %entry ], [ %next.position, %count ]
  %listed = load ptr, ptr %link
  %is.end = icmp eq ptr %listed, null
  br i1 %is.end, label %append, label %count

append:
  %size = ptrtoint ptr getelementptr (%Tape, ptr null, i64 1) to i64
  %new = call ptr @calloc(i64 1, i64 %size)
  store ptr %new, ptr %link
  br label %count

count:
  %tape = phi ptr [ %listed, %follow ], [ %new, %append ]
  %next.link = getelementptr %Tape, ptr %tape, i64 0, i32 2
  %next.position = add i64 %position, 1
  %is.wanted = icmp eq i64 %position, %number
  %failed = icmp eq ptr %tape, null
  %is.over = or i1 %is.wanted, %failed
  br i1 %is.over, label %done, label %follow

done:
  ret ptr %tape
}

; Ends a run. Up to 64 MiB of tapes are kept for the next, which then has no pages to fault in.
define void @trim_tapes(ptr %pool) nounwind {
entry:
  %held.at = getelementptr %Handle, ptr %pool, i64 0, i32 5
  %held = load i64, ptr %held.at
  %is.modest = icmp ule i64 %held, 67108864
  br i1 %is.modest, label %done, label %release

release:
  call void @free_tapes(ptr %pool)
  br label %done

done:
  ret void
}

define void @free_tapes(ptr %pool) nounwind {
entry:
  %first.at = getelementptr %Handle, ptr %pool, i64 0, i32 4
  %held.at = getelementptr %Handle, ptr %pool, i64 0, i32 5
  store i64 0, ptr %held.at
  br label %check

check:
  %tape = load ptr, ptr %first.at
  %is.end = icmp eq ptr %tape, null
  br i1 %is.end, label %done, label %release

release:
  %next.at = getelementptr %Tape, ptr %tape, i64 0, i32 2
  %next = load ptr, ptr %next.at
  store ptr %next, ptr %first.at
  %data = load ptr, ptr %tape
  call void @free(ptr %data)
  call void @free(ptr %tape)
  br label %check

done:
  ret void
}
