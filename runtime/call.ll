; The shim between Python and every compiled program: `call(args: tuple, kwargs: dict)`.
;
; It returns the outputs, or the status of a program that failed, or NotImplemented if the
; arguments are not exactly what the program takes. It raises what a signal handler raised, if that
; stopped the program (signals.ll). Arguments are borrowed from `args` and `kwargs`, which no other
; thread may change meanwhile. executable.py defines %Head, the header of a Python object, whose
; field 1 is its type; and it builds the tables below.

; The public fields of NumPy's array.
%Array = type {
  %Head,
  ptr,        ; 1 data
  i32,        ; 2 rank
  ptr,        ; 3 shape
  ptr,        ; 4 strides
  ptr,        ; 5 base
  ptr,        ; 6 dtype
  i32         ; 7 flags
}

; An argument or an output.
%Port = type {
  ptr,        ; 0 slot: where the program looks for the array's data
  ptr,        ; 1 dtype
  i32,        ; 2 rank
  ptr,        ; 3 shape
  ptr,        ; 4 name, of an argument
  i64         ; 5 whether it takes any lengths, which are then written to its shape
}

%Table = type {
  ptr,        ; 0 symgrad_run
  ptr,        ; 1 slots
  ptr,        ; 2 %Arena
  ptr,        ; 3 pool
  ptr,        ; 4 the arguments' ports
  i64,        ; 5 their number
  ptr,        ; 6 the outputs' ports
  i64,        ; 7 their number
  i64,        ; 8 whether the one output is returned bare, not in a list
  ptr,        ; 9 symgrad_prepack, if there is one
  ptr,        ; 10 %Changes of the parameters that prepacking reads, null-terminated
  i64,        ; 11 the sum of their write counts at the last prepacking
  ptr,        ; 12 %Changes of the parameters that a call updates, null-terminated
  ptr         ; 13 %Binding, if the program has symbolic lengths
}

%Arena = type {
  ptr,        ; 0 data
  i64,        ; 1 its bytes
  i64,        ; 2 the most bytes of outputs that are known to fit beside it
  ptr         ; 3 a Python function that makes a large output from its port's address, or null
}

%Binding = type {
  ptr,        ; 0 symgrad_bind
  ptr,        ; 1 the arguments' lengths, into which their ports point
  ptr,        ; 2 the table of sizes, into which the outputs' ports point
  ptr,        ; 3 the bytes of the arena, of a thread's scratch and of the outputs, in that table
  ptr         ; 4 `Workspace.reserve`
}

%Changes = type {
  i64,        ; 0 writes
  i64         ; 1 loans
}

@name = private constant [5 x i8] c"call\00"
@method = constant { ptr, ptr, i32, ptr } { ptr @name, ptr @call, i32 128, ptr null } ; METH_FASTCALL

@one_integer = private constant [2 x i8] c"L\00"
@two_integers = private constant [3 x i8] c"LL\00"
@outgrown = private constant [69 x i8]
    c"the values that a loop records for its gradient have outgrown memory\00"

@PyExc_MemoryError = external global ptr
@ndarray = external global i8
@NotImplemented = external global i8
@check_growth = external global i8                ; that of capacity.py

declare void @Py_IncRef(ptr)
declare void @Py_DecRef(ptr)
declare ptr @PyErr_Occurred()
declare i32 @PyErr_BadArgument()
declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i64 @PyTuple_Size(ptr)
declare ptr @PyTuple_GetItem(ptr, i64)
declare i64 @PyDict_Size(ptr)
declare ptr @PyDict_GetItemWithError(ptr, ptr)
declare ptr @PyList_New(i64)
declare i32 @PyList_SetItem(ptr, i64, ptr)
declare ptr @PyLong_FromLongLong(i64)
declare ptr @PyLong_AsVoidPtr(ptr)
declare ptr @PyObject_CallFunction(ptr, ptr, ...)
declare i64 @llvm.sadd.sat.i64(i64, i64)
declare i64 @llvm.smul.fix.sat.i64(i64, i64, i32)
declare i8 @PyArray_EquivTypes(ptr, ptr)
declare i64 @PyArray_MultiplyList(ptr, i32)
declare ptr @PyArray_NewFromDescr(ptr, ptr, i32, ptr, ptr, ptr, i32, ptr)

; `self` is a tuple: the table's address, and then all that the table points at.
define internal ptr @call(ptr %self, ptr %operands, i64 %count) nounwind {
entry:
  %has.both = icmp eq i64 %count, 2
  br i1 %has.both, label %enter, label %misused

misused:
  call i32 @PyErr_BadArgument()
  ret ptr null

enter:
  %address = call ptr @PyTuple_GetItem(ptr %self, i64 0)
  %table = call ptr @PyLong_AsVoidPtr(ptr %address)
  %pool.at = getelementptr %Table, ptr %table, i64 0, i32 3
  %pool = load ptr, ptr %pool.at
  %paused.at = getelementptr %Handle, ptr %pool, i64 0, i32 6
  %paused = load i64, ptr %paused.at
  %is.free = icmp eq i64 %paused, 0
  br i1 %is.free, label %bind, label %reentered

reentered:
  call void @refuse_reentry()
  ret ptr null

bind:
  %args = load ptr, ptr %operands
  %kwargs.at = getelementptr ptr, ptr %operands, i64 1
  %kwargs = load ptr, ptr %kwargs.at
  %bound = call i1 @bind_arguments(ptr %table, ptr %args, ptr %kwargs)
  br i1 %bound, label %measure, label %unbound

measure:                                          ; growing runs Python, which may have called us
  %verdict = call i32 @bind_lengths(ptr %table, ptr %pool)
  switch i32 %verdict, label %unbound [ i32 1, label %allocate  i32 2, label %bind ]

unbound:
  %error = call ptr @PyErr_Occurred()
  %only.mismatched = icmp eq ptr %error, null
  br i1 %only.mismatched, label %decline, label %raise

decline:
  call void @Py_IncRef(ptr @NotImplemented)
  ret ptr @NotImplemented

allocate:
  %result = call ptr @new_result(ptr %table)
  %no.memory = icmp eq ptr %result, null
  br i1 %no.memory, label %raise, label %run

raise:
  ret ptr null

run:
  %slots.at = getelementptr %Table, ptr %table, i64 0, i32 1
  %arena.at = getelementptr %Table, ptr %table, i64 0, i32 2
  %prepack.at = getelementptr %Table, ptr %table, i64 0, i32 9
  %symgrad_run = load ptr, ptr %table
  %slots = load ptr, ptr %slots.at
  %arena.header = load ptr, ptr %arena.at
  %arena = load ptr, ptr %arena.header
  %is.stale = call i1 @catch_up(ptr %table)
  %thread = call ptr @PyEval_SaveThread()
  br i1 %is.stale, label %prepack, label %prepacked

prepack:
  %symgrad_prepack = load ptr, ptr %prepack.at
  call i32 %symgrad_prepack(ptr %slots, ptr %arena, ptr %pool)
  br label %prepacked

prepacked:
  %status = call i32 %symgrad_run(ptr %slots, ptr %arena, ptr %pool)
  call void @trim_tapes(ptr %pool)
  call void @PyEval_RestoreThread(ptr %thread)
  %succeeded = icmp eq i32 %status, 0
  br i1 %succeeded, label %done, label %failed

done:
  call void @count_writes(ptr %table)
  ret ptr %result

failed:
  call void @Py_DecRef(ptr %result)
  %was.stopped = icmp slt i32 %status, 0
  br i1 %was.stopped, label %raise, label %fault

fault:
  %wide.status = sext i32 %status to i64
  %status.object = call ptr @PyLong_FromLongLong(i64 %wide.status)
  ret ptr %status.object
}

; For tapes.ll. The answer is 0, or -1 with an exception set.
define internal i32 @check_tape_room(ptr %pool, i64 %growth, i64 %held) nounwind {
entry:
  %total = add i64 %held, %growth
  %is.small = icmp ule i64 %total, 1048576        ; not worth the GIL and a system call
  br i1 %is.small, label %yes, label %ask

ask:                                              ; signal handlers may run
  %paused.at = getelementptr %Handle, ptr %pool, i64 0, i32 6
  %gil = call i32 @PyGILState_Ensure()
  store i64 1, ptr %paused.at
  %none = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
      ptr @check_growth, ptr @two_integers, i64 %growth, i64 %held)
  store i64 0, ptr %paused.at
  call void @Py_DecRef(ptr %none)
  call void @PyGILState_Release(i32 %gil)
  %failed = icmp eq ptr %none, null
  %answer = sext i1 %failed to i32
  ret i32 %answer

yes:
  ret i32 0
}

define internal i32 @refuse_tape() nounwind {
  %gil = call i32 @PyGILState_Ensure()
  %error = load ptr, ptr @PyExc_MemoryError
  call void @PyErr_SetString(ptr %error, ptr @outgrown)
  call void @PyGILState_Release(i32 %gil)
  ret i32 -1
}

; Returns whether the prepacked buffers are stale, and marks them fresh: the caller must refill
; them.
define internal i1 @catch_up(ptr %table) nounwind {
entry:
  %prepack.at = getelementptr %Table, ptr %table, i64 0, i32 9
  %first.at = getelementptr %Table, ptr %table, i64 0, i32 10
  %seen.at = getelementptr %Table, ptr %table, i64 0, i32 11
  %prepack = load ptr, ptr %prepack.at
  %first = load ptr, ptr %first.at
  %has.none = icmp eq ptr %prepack, null
  br i1 %has.none, label %never, label %next

never:
  ret i1 false

next:
  %cursor = phi ptr [ %first, %entry ], [ %following, %add ]
  %writes = phi i64 [ 0, %entry ], [ %more.writes, %add ]
  %loans = phi i64 [ 0, %entry ], [ %more.loans, %add ]
  %changes = load ptr, ptr %cursor
  %finished = icmp eq ptr %changes, null
  br i1 %finished, label %compare, label %add

add:
  %its.loans.at = getelementptr %Changes, ptr %changes, i64 0, i32 1
  %its.writes = load i64, ptr %changes
  %its.loans = load i64, ptr %its.loans.at
  %more.writes = add i64 %writes, %its.writes
  %more.loans = or i64 %loans, %its.loans
  %following = getelementptr ptr, ptr %cursor, i64 1
  br label %next

compare:                                          ; counts only grow, so equal sums mean no write
  %seen = load i64, ptr %seen.at
  store i64 %writes, ptr %seen.at
  %was.written = icmp ne i64 %writes, %seen
  %is.lent = icmp ne i64 %loans, 0
  %is.stale = or i1 %was.written, %is.lent
  ret i1 %is.stale
}

define internal void @count_writes(ptr %table) nounwind {
entry:
  %first.at = getelementptr %Table, ptr %table, i64 0, i32 12
  %first = load ptr, ptr %first.at
  br label %next

next:
  %cursor = phi ptr [ %first, %entry ], [ %following, %count ]
  %changes = load ptr, ptr %cursor
  %finished = icmp eq ptr %changes, null
  br i1 %finished, label %done, label %count

count:
  %writes = load i64, ptr %changes
  %more.writes = add i64 %writes, 1
  store i64 %more.writes, ptr %changes
  %following = getelementptr ptr, ptr %cursor, i64 1
  br label %next

done:
  ret void
}

; Fills the arguments' slots, and says whether they all matched. It may leave an exception set.
define internal i1 @bind_arguments(ptr %table, ptr %args, ptr %kwargs) nounwind {
entry:
  %ports.at = getelementptr %Table, ptr %table, i64 0, i32 4
  %wanted.at = getelementptr %Table, ptr %table, i64 0, i32 5
  %ports = load ptr, ptr %ports.at
  %wanted = load i64, ptr %wanted.at
  %positional = call i64 @PyTuple_Size(ptr %args)
  %named = call i64 @PyDict_Size(ptr %kwargs)
  %either = or i64 %positional, %named
  %right.types = icmp sge i64 %either, 0
  ; With the count right and every name found, no keyword is unknown or repeats a position.
  %given = add i64 %positional, %named
  %right.count = icmp eq i64 %given, %wanted
  %plausible = and i1 %right.types, %right.count
  br i1 %plausible, label %next, label %no

next:
  %index = phi i64 [ 0, %entry ], [ %next.index, %check ]
  %finished = icmp eq i64 %index, %wanted
  br i1 %finished, label %yes, label %find

find:
  %port = getelementptr %Port, ptr %ports, i64 %index
  %is.positional = icmp slt i64 %index, %positional
  br i1 %is.positional, label %by.position, label %by.name

by.position:
  %item = call ptr @PyTuple_GetItem(ptr %args, i64 %index)
  br label %check

by.name:
  %name.at = getelementptr %Port, ptr %port, i64 0, i32 4
  %name = load ptr, ptr %name.at
  %value = call ptr @PyDict_GetItemWithError(ptr %kwargs, ptr %name)
  %absent = icmp eq ptr %value, null
  br i1 %absent, label %no, label %check

check:
  %object = phi ptr [ %item, %by.position ], [ %value, %by.name ]
  %bound = call i1 @bind_argument(ptr %port, ptr %object)
  %next.index = add i64 %index, 1
  br i1 %bound, label %next, label %no

yes:
  ret i1 true

no:
  ret i1 false
}

; Gives 1 if the program is ready to run on the arguments' lengths, and 0 if it does not serve them
; or an exception is set. If they need a larger arena, it grows that and gives 2.
define internal i32 @bind_lengths(ptr %table, ptr %pool) nounwind {
entry:
  %binding.at = getelementptr %Table, ptr %table, i64 0, i32 13
  %binding = load ptr, ptr %binding.at
  %is.fixed = icmp eq ptr %binding, null
  br i1 %is.fixed, label %yes, label %bind

bind:
  %lengths.at = getelementptr %Binding, ptr %binding, i64 0, i32 1
  %sizes.at = getelementptr %Binding, ptr %binding, i64 0, i32 2
  %symgrad_bind = load ptr, ptr %binding
  %lengths = load ptr, ptr %lengths.at
  %sizes = load ptr, ptr %sizes.at
  %answer = call i32 %symgrad_bind(ptr %lengths, ptr %sizes)
  %is.served = icmp ne i32 %answer, 0
  br i1 %is.served, label %compare, label %no

compare:
  %needs.at = getelementptr %Binding, ptr %binding, i64 0, i32 3
  %needs = load ptr, ptr %needs.at
  %scratch.at = getelementptr i64, ptr %needs, i64 1
  %outputs.at = getelementptr i64, ptr %needs, i64 2
  %threads.at = getelementptr %Handle, ptr %pool, i64 0, i32 2
  %shared = load i64, ptr %needs
  %scratch = load i64, ptr %scratch.at
  %outputs = load i64, ptr %outputs.at
  %threads = load i64, ptr %threads.at
  %all.scratch = call i64 @llvm.smul.fix.sat.i64(i64 %scratch, i64 %threads, i32 0)
  %needed = call i64 @llvm.sadd.sat.i64(i64 %shared, i64 %all.scratch)
  %arena.at = getelementptr %Table, ptr %table, i64 0, i32 2
  %arena = load ptr, ptr %arena.at
  %room.at = getelementptr %Arena, ptr %arena, i64 0, i32 1
  %output.room.at = getelementptr %Arena, ptr %arena, i64 0, i32 2
  %room = load i64, ptr %room.at
  %output.room = load i64, ptr %output.room.at
  %arena.fits = icmp ule i64 %needed, %room
  %outputs.fit = icmp ule i64 %outputs, %output.room
  %fits = and i1 %arena.fits, %outputs.fit
  br i1 %fits, label %yes, label %grow

grow:
  %reserve.at = getelementptr %Binding, ptr %binding, i64 0, i32 4
  %reserve = load ptr, ptr %reserve.at
  %none = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
      ptr %reserve, ptr @two_integers, i64 %needed, i64 %outputs)
  %failed = icmp eq ptr %none, null
  call void @Py_DecRef(ptr %none)
  br i1 %failed, label %no, label %grown

grown:
  ret i32 2

yes:
  ret i32 1

no:
  ret i32 0
}

define internal i1 @bind_argument(ptr %port, ptr %object) nounwind {
entry:
  %type.at = getelementptr %Head, ptr %object, i64 0, i32 1
  %type = load ptr, ptr %type.at
  %is.array = icmp eq ptr %type, @ndarray
  br i1 %is.array, label %check.layout, label %no

check.layout:
  %flags.at = getelementptr %Array, ptr %object, i64 0, i32 7
  %flags = load i32, ptr %flags.at
  %layout = and i32 %flags, 257                   ; C_CONTIGUOUS | ALIGNED
  %is.dense = icmp eq i32 %layout, 257
  %rank.at = getelementptr %Array, ptr %object, i64 0, i32 2
  %wanted.rank.at = getelementptr %Port, ptr %port, i64 0, i32 2
  %rank = load i32, ptr %rank.at
  %wanted.rank = load i32, ptr %wanted.rank.at
  %same.rank = icmp eq i32 %rank, %wanted.rank
  %right.layout = and i1 %is.dense, %same.rank
  %shape.at = getelementptr %Array, ptr %object, i64 0, i32 3
  %wanted.shape.at = getelementptr %Port, ptr %port, i64 0, i32 3
  %shape = load ptr, ptr %shape.at
  %wanted.shape = load ptr, ptr %wanted.shape.at
  %open.at = getelementptr %Port, ptr %port, i64 0, i32 5
  %open = load i64, ptr %open.at
  %is.open = icmp ne i64 %open, 0
  br i1 %right.layout, label %next.axis, label %no

next.axis:
  %axis = phi i32 [ 0, %check.layout ], [ %following, %check.extent ]
  %same.shape = icmp eq i32 %axis, %rank
  br i1 %same.shape, label %check.dtype, label %check.extent

check.extent:
  %extent.at = getelementptr i64, ptr %shape, i32 %axis
  %wanted.extent.at = getelementptr i64, ptr %wanted.shape, i32 %axis
  %extent = load i64, ptr %extent.at
  %wanted.extent = load i64, ptr %wanted.extent.at
  %accepted = select i1 %is.open, i64 %extent, i64 %wanted.extent
  store i64 %accepted, ptr %wanted.extent.at
  %same.extent = icmp eq i64 %extent, %accepted
  %following = add i32 %axis, 1
  br i1 %same.extent, label %next.axis, label %no

check.dtype:
  %dtype.at = getelementptr %Array, ptr %object, i64 0, i32 6
  %wanted.dtype.at = getelementptr %Port, ptr %port, i64 0, i32 1
  %dtype = load ptr, ptr %dtype.at
  %wanted.dtype = load ptr, ptr %wanted.dtype.at
  %identical = icmp eq ptr %dtype, %wanted.dtype
  br i1 %identical, label %yes, label %compare.dtypes

compare.dtypes:                                   ; an unpickled array has a dtype of its own
  %equivalence = call i8 @PyArray_EquivTypes(ptr %dtype, ptr %wanted.dtype)
  %equivalent = icmp ne i8 %equivalence, 0
  br i1 %equivalent, label %yes, label %no

yes:
  call void @fill_slot(ptr %port, ptr %object)
  ret i1 true

no:
  ret i1 false
}

define internal void @fill_slot(ptr %port, ptr %array) nounwind {
  %data.at = getelementptr %Array, ptr %array, i64 0, i32 1
  %data = load ptr, ptr %data.at
  %slot = load ptr, ptr %port
  store ptr %data, ptr %slot
  ret void
}

; The object that a successful call returns, with its slots filled; or null, with an exception set.
define internal ptr @new_result(ptr %table) nounwind {
entry:
  %ports.at = getelementptr %Table, ptr %table, i64 0, i32 6
  %count.at = getelementptr %Table, ptr %table, i64 0, i32 7
  %bare.at = getelementptr %Table, ptr %table, i64 0, i32 8
  %ports = load ptr, ptr %ports.at
  %count = load i64, ptr %count.at
  %bare = load i64, ptr %bare.at
  %is.bare = icmp ne i64 %bare, 0
  br i1 %is.bare, label %one, label %many

one:
  %only = call ptr @new_output(ptr %table, ptr %ports)
  ret ptr %only

many:
  %list = call ptr @PyList_New(i64 %count)
  %no.list = icmp eq ptr %list, null
  br i1 %no.list, label %fail, label %next

next:
  %index = phi i64 [ 0, %many ], [ %next.index, %append ]
  %finished = icmp eq i64 %index, %count
  br i1 %finished, label %done, label %allocate

allocate:
  %port = getelementptr %Port, ptr %ports, i64 %index
  %array = call ptr @new_output(ptr %table, ptr %port)
  %no.array = icmp eq ptr %array, null
  br i1 %no.array, label %fail, label %append

append:
  call i32 @PyList_SetItem(ptr %list, i64 %index, ptr %array)
  %next.index = add i64 %index, 1
  br label %next

done:
  ret ptr %list

fail:
  call void @Py_DecRef(ptr %list)                 ; which may be null, or partly filled
  ret ptr null
}

define internal ptr @new_output(ptr %table, ptr %port) nounwind {
entry:
  %arena.at = getelementptr %Table, ptr %table, i64 0, i32 2
  %dtype.at = getelementptr %Port, ptr %port, i64 0, i32 1
  %rank.at = getelementptr %Port, ptr %port, i64 0, i32 2
  %shape.at = getelementptr %Port, ptr %port, i64 0, i32 3
  %arena = load ptr, ptr %arena.at
  %dtype = load ptr, ptr %dtype.at
  %rank = load i32, ptr %rank.at
  %shape = load ptr, ptr %shape.at
  %allocator.at = getelementptr %Arena, ptr %arena, i64 0, i32 3
  %allocator = load ptr, ptr %allocator.at
  %has.none = icmp eq ptr %allocator, null
  br i1 %has.none, label %by.numpy, label %measure

measure:
  %size = call i64 @PyArray_MultiplyList(ptr %shape, i32 %rank)
  %is.small = icmp slt i64 %size, 16384
  br i1 %is.small, label %by.numpy, label %by.allocator

by.allocator:                                     ; signal handlers may run
  %pool.at = getelementptr %Table, ptr %table, i64 0, i32 3
  %pool = load ptr, ptr %pool.at
  %paused.at = getelementptr %Handle, ptr %pool, i64 0, i32 6
  store i64 1, ptr %paused.at
  %lent = call ptr (ptr, ptr, ...) @PyObject_CallFunction(
      ptr %allocator, ptr @one_integer, ptr %port)
  store i64 0, ptr %paused.at
  br label %check

by.numpy:
  call void @Py_IncRef(ptr %dtype)                ; NumPy takes this reference, even if it fails
  %owned = call ptr @PyArray_NewFromDescr(
      ptr @ndarray, ptr %dtype, i32 %rank, ptr %shape, ptr null, ptr null, i32 0, ptr null)
  br label %check

check:
  %array = phi ptr [ %lent, %by.allocator ], [ %owned, %by.numpy ]
  %failed = icmp eq ptr %array, null
  br i1 %failed, label %done, label %fill

fill:
  call void @fill_slot(ptr %port, ptr %array)
  br label %done

done:
  ret ptr %array
}
