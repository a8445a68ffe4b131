; How a program that Python calls pauses for Python: its `poll` runs the handlers of any signals
; that have come, and its `call_python` runs a callback.
;
; No handler of ours is installed, so the user's handlers work as usual. If one raises, the
; program ends. This is part of the module of call.ll, and signals.py supplies what it imports.

; What a program receives as `struct pool`.
%Handle = type {
  ptr,        ; 0 parallel
  ptr,        ; 1 poll
  i64,        ; 2 threads
  ptr,        ; 3 reserve_tape
  ptr,        ; 4 the first tape
  i64,        ; 5 the bytes of all the tapes
  i64         ; 6 paused: whether the program is waiting for Python, with its arena in use
}

@main_thread = external global i64                ; the one on which Python runs handlers
@run_callback = external global i8                ; that of callbacks.py
@last_tick = internal global i32 -1
@PyExc_RuntimeError = external global ptr
@reentry = private constant [76 x i8]
    c"a signal handler or a callback cannot call the function that it interrupted\00"

declare i32 @read_clock(ptr, i32)
declare i64 @PyThread_get_thread_ident()
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare i32 @PyErr_CheckSignals()
declare void @PyErr_SetString(ptr, ptr)

; The answer is 0, or -1 with an exception set.
define i32 @poll_signals(ptr %handle) nounwind {
entry:
  %time = alloca { i64, i32, i32 }
  %thread = call i64 @PyThread_get_thread_ident()
  %main = load i64, ptr @main_thread
  %has.handlers = icmp eq i64 %thread, %main
  br i1 %has.handlers, label %look, label %go.on

look:                                             ; a busy thread can hold the GIL for 5 ms,
  call i32 @read_clock(ptr %time, i32 1)          ; so take it only once in 67 ms
  %nanoseconds.at = getelementptr { i64, i32 }, ptr %time, i64 0, i32 1
  %seconds = load i32, ptr %time
  %nanoseconds = load i32, ptr %nanoseconds.at
  %whole.ticks = shl i32 %seconds, 4
  %more.ticks = lshr i32 %nanoseconds, 26
  %tick = or i32 %whole.ticks, %more.ticks
  %last.tick = load i32, ptr @last_tick
  %is.due = icmp ne i32 %tick, %last.tick
  br i1 %is.due, label %pause, label %go.on

pause:
  store i32 %tick, ptr @last_tick
  %paused.at = getelementptr %Handle, ptr %handle, i64 0, i32 6
  %gil = call i32 @PyGILState_Ensure()
  store i64 1, ptr %paused.at
  %answer = call i32 @PyErr_CheckSignals()
  store i64 0, ptr %paused.at
  call void @PyGILState_Release(i32 %gil)
  ret i32 %answer

go.on:
  ret i32 0
}

; The answer is 0, or -1 with an exception set.
define i32 @call_python(ptr %handle, ptr %words, i64 %count) nounwind {
  %address = ptrtoint ptr %words to i64
  %paused.at = getelementptr %Handle, ptr %handle, i64 0, i32 6
  %gil = call i32 @PyGILState_Ensure()
  store i64 1, ptr %paused.at
  %none = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
      ptr @run_callback, ptr @two_integers, i64 %address, i64 %count)
  store i64 0, ptr %paused.at
  call void @Py_DecRef(ptr %none)
  call void @PyGILState_Release(i32 %gil)
  %failed = icmp eq ptr %none, null
  %answer = sext i1 %failed to i32
  ret i32 %answer
}

define internal void @refuse_reentry() nounwind {
  %error = load ptr, ptr @PyExc_RuntimeError
  call void @PyErr_SetString(ptr %error, ptr @reentry)
  ret void
}
