; Linux replacements for the symbols that runtime/pool.ll imports from Python and pool.py.

%Time = type { i64, i64 }                         ; seconds and nanoseconds

@patience = external global i64
@pool.once = global i32 0

declare void @pause_often(i64)
declare void @forget_threads()

declare ptr @malloc(i64)
declare i32 @clock_gettime(i32, ptr)
declare i32 @sched_yield()
declare i32 @sem_init(ptr, i32, i32)
declare i32 @sem_wait(ptr)
declare i32 @sem_post(ptr)
declare i32 @pthread_once(ptr, ptr)
declare i32 @pthread_atfork(ptr, ptr, ptr)
declare i32 @pthread_create(ptr, ptr, ptr, ptr)

; Must be called before any job that uses more than one thread.
define void @ready_pool() nounwind {
  call i32 @pthread_once(ptr @pool.once, ptr @set_up_pool)
  ret void
}

; Calibrates workers to spin for about 150 microseconds, from the faster of two timings.
define void @set_up_pool() nounwind {
  %first = call i64 @time_pauses(i64 1000)
  %second = call i64 @time_pauses(i64 1000)
  %least = call i64 @llvm.umin.i64(i64 %first, i64 %second)
  %nanoseconds = call i64 @llvm.umax.i64(i64 %least, i64 1000)
  %pauses = udiv i64 150000000, %nanoseconds
  store i64 %pauses, ptr @patience
  call i32 @pthread_atfork(ptr null, ptr null, ptr @forget_threads)
  ret void
}

define i64 @time_pauses(i64 %count) nounwind {
  %start = call i64 @now()
  call void @pause_often(i64 %count)
  %end = call i64 @now()
  %nanoseconds = sub i64 %end, %start
  ret i64 %nanoseconds
}

define i64 @now() nounwind {
  %time.at = alloca %Time
  call i32 @clock_gettime(i32 1, ptr %time.at)    ; CLOCK_MONOTONIC
  %time = load %Time, ptr %time.at
  %seconds = extractvalue %Time %time, 0
  %fraction = extractvalue %Time %time, 1
  %whole = mul i64 %seconds, 1000000000
  %nanoseconds = add i64 %whole, %fraction
  ret i64 %nanoseconds
}

define void @yield_processor() nounwind {
  call i32 @sched_yield()
  ret void
}

define i32 @PyGILState_Ensure() nounwind { ret i32 0 }
define void @PyGILState_Release(i32 %state) nounwind { ret void }

define void @PyThread_start_new_thread(ptr %function, ptr %argument) nounwind {
  %thread = alloca i64
  call i32 @pthread_create(ptr %thread, ptr null, ptr %function, ptr %argument)
  ret void
}

; A lock is a semaphore, since one thread acquires it and another releases it.
define ptr @PyThread_allocate_lock() nounwind {
entry:
  %lock = call ptr @malloc(i64 64)                ; twice what a `sem_t` takes in glibc or musl
  %failed = icmp eq ptr %lock, null
  br i1 %failed, label %done, label %initialise

initialise:
  call i32 @sem_init(ptr %lock, i32 0, i32 1)
  br label %done

done:
  ret ptr %lock
}

define i32 @PyThread_acquire_lock(ptr %lock, i32 %blocking) nounwind {
entry:
  br label %wait

wait:
  %error = call i32 @sem_wait(ptr %lock)
  %was.interrupted = icmp ne i32 %error, 0
  br i1 %was.interrupted, label %wait, label %done

done:
  ret i32 1
}

define void @PyThread_release_lock(ptr %lock) nounwind {
  call i32 @sem_post(ptr %lock)
  ret void
}
