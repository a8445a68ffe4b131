; The process-wide thread pool. pool.py defines %Seats and @pause for the platform.
;
; A job has `members` threads: its caller, in seat 0, and the workers in the seats after it. Each
; claims tasks from its own contiguous share, so that it meets the same data on every step, and
; then from the shares of the others. So the caller can finish alone, and never waits for a worker
; that is asleep, descheduled before it joined, or that could not be started.
;
; Two handshakes keep it right. In each, both sides store and then load, all `seq_cst`, so at least
; one of them sees what the other stored.
;   Joining:   a worker sets `active` and reads the ticket; the caller closes the ticket and reads
;              `active`. No worker touches a job after its caller has returned.
;   Sleeping:  a worker sets `asleep` and reads the ticket; its waker has seen or opened the ticket,
;              and reads `asleep`. No worker sleeps through a job.

; What a program receives as `struct pool`.
%Handle = type {
  ptr,        ; 0 parallel
  ptr,        ; 1 poll
  i64         ; 2 threads: how many the program has scratch space for
}

%Job = type {
  i64,        ; 0 ticket: a serial number << 16 | members, with no members once the job is closed
  ptr,        ; 1 kernel
  ptr,        ; 2 args
  ptr,        ; 3 scratch
  i64         ; 4 step
}

; Two cache lines: one that is written in every job, and one that is mostly read.
%Seat = type {
  i64,        ; 0 next: the first unclaimed task of this seat's share
  i64,        ; 1 end of the share
  i64,        ; 2 active: whether the worker is inside a job
  [5 x i64],
  i64,        ; 4 asleep: whoever clears it must release `bell`
  ptr,        ; 5 bell: a lock that stays held, so that acquiring it sleeps until a release
  [6 x i64]
}

@job = internal global %Job zeroinitializer, align 128
@seats = internal global %Seats zeroinitializer, align 128
@busy = internal global i64 0, align 128          ; whether some caller owns all of the above
@workers = internal global i64 0                  ; how many have been started
@patience = global i64 0, align 128               ; the pauses that a worker spins before it sleeps

declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare void @PyThread_start_new_thread(ptr, ptr)
declare void @yield_processor()

define void @parallel(ptr %handle, ptr %kernel, ptr %args, i64 %tasks, ptr %scratch, i64 %step) nounwind {
entry:
  %threads.at = getelementptr %Handle, ptr %handle, i64 0, i32 2
  %threads = load i64, ptr %threads.at
  %members = call i64 @llvm.smin.i64(i64 %threads, i64 %tasks)
  %worth.sharing = icmp sgt i64 %members, 1
  br i1 %worth.sharing, label %reserve, label %alone

reserve:
  %was.busy = atomicrmw xchg ptr @busy, i64 1 acquire
  %reserved = icmp eq i64 %was.busy, 0
  br i1 %reserved, label %together, label %alone

together:
  call void @start_workers(i64 %members)
  call void @deal_shares(i64 %members, i64 %tasks)
  store ptr %kernel, ptr getelementptr (%Job, ptr @job, i64 0, i32 1)
  store ptr %args, ptr getelementptr (%Job, ptr @job, i64 0, i32 2)
  store ptr %scratch, ptr getelementptr (%Job, ptr @job, i64 0, i32 3)
  store i64 %step, ptr getelementptr (%Job, ptr @job, i64 0, i32 4)
  %previous = load atomic i64, ptr @job monotonic, align 8
  %closed = add i64 %previous, 65536
  %open = or i64 %closed, %members
  store atomic i64 %open, ptr @job seq_cst, align 8
  call void @take_part(i64 0, i64 %members)
  store atomic i64 %closed, ptr @job seq_cst, align 8
  call void @await_workers(i64 %members)
  store atomic i64 0, ptr @busy release, align 8
  ret void

alone:
  %task = phi i64 [ 0, %entry ], [ 0, %reserve ], [ %next.task, %run ]
  %more = icmp slt i64 %task, %tasks
  br i1 %more, label %run, label %done

run:
  call void %kernel(ptr %args, i64 %task, ptr %scratch)
  %next.task = add i64 %task, 1
  br label %alone

done:
  ret void
}

; Starts the workers that a job of this size is the first to need.
define internal void @start_workers(i64 %members) nounwind {
entry:
  br label %check

check:
  %started = load i64, ptr @workers
  %index = add i64 %started, 1
  %missing = icmp slt i64 %index, %members
  br i1 %missing, label %make.bell, label %done

make.bell:
  store i64 %index, ptr @workers
  %bell = call ptr @PyThread_allocate_lock()
  %failed = icmp eq ptr %bell, null
  br i1 %failed, label %check, label %start

start:
  call i32 @PyThread_acquire_lock(ptr %bell, i32 1)
  %bell.at = getelementptr %Seat, ptr @seats, i64 %index, i32 5
  store ptr %bell, ptr %bell.at
  %argument = inttoptr i64 %index to ptr
  %gil = call i32 @PyGILState_Ensure()            ; the stack size is the interpreter's setting
  call void @PyThread_start_new_thread(ptr @worker, ptr %argument)
  call void @PyGILState_Release(i32 %gil)
  br label %check

done:
  ret void
}

define internal void @deal_shares(i64 %members, i64 %tasks) nounwind {
entry:
  br label %deal

deal:
  %index = phi i64 [ 0, %entry ], [ %dealt, %deal ]
  %start = phi i64 [ 0, %entry ], [ %end, %deal ]
  %dealt = add i64 %index, 1
  %scaled = mul i64 %dealt, %tasks
  %end = udiv i64 %scaled, %members
  %next.at = getelementptr %Seat, ptr @seats, i64 %index, i32 0
  %end.at = getelementptr %Seat, ptr @seats, i64 %index, i32 1
  store i64 %start, ptr %next.at
  store i64 %end, ptr %end.at
  %more = icmp slt i64 %dealt, %members
  br i1 %more, label %deal, label %done

done:
  ret void
}

; One member's part in the open job. It returns when every task has been claimed.
define internal void @take_part(i64 %self, i64 %members) nounwind {
entry:
  ; Waking costs a system call, so the members wake each other along a binary tree.
  %twice = shl i64 %self, 1
  %left = add i64 %twice, 1
  %right = add i64 %twice, 2
  call void @wake(i64 %left, i64 %members)
  call void @wake(i64 %right, i64 %members)
  %kernel = load ptr, ptr getelementptr (%Job, ptr @job, i64 0, i32 1)
  %args = load ptr, ptr getelementptr (%Job, ptr @job, i64 0, i32 2)
  %all.scratch = load ptr, ptr getelementptr (%Job, ptr @job, i64 0, i32 3)
  %step = load i64, ptr getelementptr (%Job, ptr @job, i64 0, i32 4)
  %offset = mul i64 %self, %step
  %scratch = getelementptr i8, ptr %all.scratch, i64 %offset
  br label %visit

visit:
  %owner = phi i64 [ %self, %entry ], [ %next.owner, %move.on ]
  %next.at = getelementptr %Seat, ptr @seats, i64 %owner, i32 0
  %end.at = getelementptr %Seat, ptr @seats, i64 %owner, i32 1
  %end = load i64, ptr %end.at
  br label %peek

; A plain load keeps a finished share's line shared.
peek:
  %next = load atomic i64, ptr %next.at monotonic, align 8
  %any.left = icmp slt i64 %next, %end
  br i1 %any.left, label %claim, label %move.on

claim:
  %task = atomicrmw add ptr %next.at, i64 1 monotonic
  %claimed = icmp slt i64 %task, %end
  br i1 %claimed, label %run, label %move.on

run:
  call void %kernel(ptr %args, i64 %task, ptr %scratch)
  br label %peek

move.on:
  %following = add i64 %owner, 1
  %wraps = icmp eq i64 %following, %members
  %next.owner = select i1 %wraps, i64 0, i64 %following
  %visited.all = icmp eq i64 %next.owner, %self
  br i1 %visited.all, label %done, label %visit

done:
  ret void
}

; Waits until no worker is inside the job, which is closed.
define internal void @await_workers(i64 %members) nounwind {
entry:
  br label %check

check:
  %index = phi i64 [ 1, %entry ], [ %next.index, %left ], [ %index, %spin ]
  %spins = phi i64 [ 0, %entry ], [ %spins, %left ], [ %more.spins, %spin ]
  %active.at = getelementptr %Seat, ptr @seats, i64 %index, i32 2
  %active = load atomic i64, ptr %active.at seq_cst, align 8
  %has.left = icmp eq i64 %active, 0
  br i1 %has.left, label %left, label %spin

spin:
  %more.spins = call i64 @spin_once(i64 %spins)
  br label %check

left:
  %next.index = add i64 %index, 1
  %more = icmp slt i64 %next.index, %members
  br i1 %more, label %check, label %done

done:
  ret void
}

; Wakes the worker in a seat, if it is one of the members and asleep.
define internal void @wake(i64 %index, i64 %members) nounwind {
entry:
  %is.member = icmp slt i64 %index, %members
  br i1 %is.member, label %peek, label %done

peek:
  %asleep.at = getelementptr %Seat, ptr @seats, i64 %index, i32 4
  %asleep = load atomic i64, ptr %asleep.at seq_cst, align 8
  %seems.asleep = icmp ne i64 %asleep, 0
  br i1 %seems.asleep, label %clear, label %done

clear:
  %was.asleep = atomicrmw xchg ptr %asleep.at, i64 0 seq_cst
  %cleared = icmp ne i64 %was.asleep, 0
  br i1 %cleared, label %ring, label %done

ring:
  %bell.at = getelementptr %Seat, ptr @seats, i64 %index, i32 5
  %bell = load ptr, ptr %bell.at
  call void @PyThread_release_lock(ptr %bell)
  br label %done

done:
  ret void
}

; A worker's main loop. It has no Python thread state, so the interpreter exits without it.
define internal void @worker(ptr %argument) nounwind {
entry:
  %self = ptrtoint ptr %argument to i64
  %active.at = getelementptr %Seat, ptr @seats, i64 %self, i32 2
  %asleep.at = getelementptr %Seat, ptr @seats, i64 %self, i32 4
  %bell.at = getelementptr %Seat, ptr @seats, i64 %self, i32 5
  %bell = load ptr, ptr %bell.at
  %patience = load i64, ptr @patience
  br label %watch

watch:
  %served = phi i64 [ 0, %entry ], [ %ticket, %leave ], [ %served, %spin ], [ %served, %sleep ]
  %spins = phi i64 [ 0, %entry ], [ 0, %leave ], [ %more.spins, %spin ], [ 0, %sleep ]
  %ticket = load atomic i64, ptr @job monotonic, align 8
  %members = and i64 %ticket, 65535
  %is.member = icmp slt i64 %self, %members
  %is.new = icmp ne i64 %ticket, %served
  %invited = and i1 %is.member, %is.new
  br i1 %invited, label %join, label %idle

join:
  store atomic i64 1, ptr %active.at seq_cst, align 8
  %current = load atomic i64, ptr @job seq_cst, align 8
  %still.open = icmp eq i64 %current, %ticket
  br i1 %still.open, label %work, label %leave

work:
  call void @take_part(i64 %self, i64 %members)
  br label %leave

leave:
  store atomic i64 0, ptr %active.at release, align 8
  br label %watch

idle:
  %patient = icmp slt i64 %spins, %patience
  br i1 %patient, label %spin, label %doze

spin:
  %more.spins = call i64 @spin_once(i64 %spins)
  br label %watch

doze:
  store atomic i64 1, ptr %asleep.at seq_cst, align 8
  %latest = load atomic i64, ptr @job seq_cst, align 8
  %unchanged = icmp eq i64 %latest, %ticket
  br i1 %unchanged, label %sleep, label %rouse

; A job just opened, and its waker may have missed us.
rouse:
  %latest.members = and i64 %latest, 65535
  call void @wake(i64 %self, i64 %latest.members)
  br label %sleep

sleep:
  call i32 @PyThread_acquire_lock(ptr %bell, i32 1)
  br label %watch
}

; One iteration of a busy wait; returns the new count. Every few microseconds it yields the core,
; since the thread that we are waiting for may be queued behind us.
define internal i64 @spin_once(i64 %spins) nounwind {
entry:
  call void @pause()
  %more.spins = add i64 %spins, 1
  %phase = and i64 %more.spins, 255
  %is.due = icmp eq i64 %phase, 0
  br i1 %is.due, label %yield, label %done

yield:
  call void @yield_processor()
  br label %done

done:
  ret i64 %more.spins
}

; Pauses `count` times, for pool.py to measure: a pause takes 3 to 50 ns, by processor.
define void @pause_often(i64 %count) nounwind {
entry:
  br label %again

again:
  %spins = phi i64 [ 0, %entry ], [ %more.spins, %again ]
  call void @pause()
  %more.spins = add i64 %spins, 1
  %more = icmp slt i64 %more.spins, %count
  br i1 %more, label %again, label %done

done:
  ret void
}

; A forked child has none of the threads, whatever they were doing. Its first job starts new ones.
define void @forget_threads() nounwind {
  %size = ptrtoint ptr getelementptr (%Seats, ptr null, i64 1) to i64
  call void @llvm.memset.p0.i64(ptr @seats, i8 0, i64 %size, i1 false)
  store i64 0, ptr @job
  store i64 0, ptr @busy
  store i64 0, ptr @workers
  ret void
}
