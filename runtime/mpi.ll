; What compiled code calls to reach the other ranks. mpi.py fills in @job.
;
; Every collective starts with a handshake (`meet`), in which the ranks compare one word that
; encodes the operation. An exiting rank takes part in one too. So ranks that are out of step never
; deadlock, and never add up unrelated data.

; MPI's handles are ints in one library and pointers in another. Either is passed as a word.
%Job = type {
  ptr,        ; 0 MPI_Allreduce
  ptr,        ; 1 disagree(mine, least, greatest), which ends the job
  i64,        ; 2 the communicator
  i64,        ; 3 how many ranks it has
  i64,        ; 4 MPI_MAX
  i64,        ; 5 MPI_SUM
  [3 x i64]   ; 6 MPI_INT64_T, MPI_FLOAT and MPI_DOUBLE
}

@job = global %Job zeroinitializer

define internal void @reduce(ptr %source, ptr %target, i64 %count, i64 %type, ptr %op.at) nounwind {
  %function = load ptr, ptr @job
  %communicator = load i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 2)
  %types = getelementptr %Job, ptr @job, i64 0, i32 6
  %handle.at = getelementptr i64, ptr %types, i64 %type
  %handle = load i64, ptr %handle.at
  %op = load i64, ptr %op.at
  %length = trunc i64 %count to i32
  ; The communicator's errors are fatal, so there is no status to check.
  call i32 %function(ptr %source, ptr %target, i32 %length, i64 %handle, i64 %op, i64 %communicator)
  ret void
}

define void @meet(i64 %purpose) nounwind {
  %mine = alloca [2 x i64]
  %all = alloca [2 x i64]
  %negated = sub i64 0, %purpose
  %mine.second = getelementptr i64, ptr %mine, i64 1
  store i64 %purpose, ptr %mine
  store i64 %negated, ptr %mine.second
  call void @reduce(ptr %mine, ptr %all, i64 2, i64 0, ptr getelementptr (%Job, ptr @job, i64 0, i32 4))
  %all.second = getelementptr i64, ptr %all, i64 1
  %greatest = load i64, ptr %all
  %least.negated = load i64, ptr %all.second
  %least = sub i64 0, %least.negated
  %agreed = icmp eq i64 %least, %greatest
  br i1 %agreed, label %done, label %apart
apart:
  %disagree = load ptr, ptr getelementptr (%Job, ptr @job, i64 0, i32 1)
  call void %disagree(i64 %purpose, i64 %least, i64 %greatest)
  br label %done
done:
  ret void
}

; Returns the number of ranks.
define i64 @symgrad_sum_over_ranks(ptr %source, ptr %target, i64 %count, i64 %type, i64 %purpose) nounwind {
  call void @meet(i64 %purpose)
  call void @reduce(ptr %source, ptr %target, i64 %count, i64 %type, ptr getelementptr (%Job, ptr @job, i64 0, i32 5))
  %ranks = load i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 3)
  ret i64 %ranks
}
