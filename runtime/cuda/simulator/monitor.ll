; Runs the threads of one launch, one at a time, and checks what they do.
;
; Blocks run one after another. In a block, each warp runs up to the next barrier, and in a warp,
; each lane runs up to the next shuffle. An *epoch* is the time between two barriers of one block.
; Epochs are numbered from 1 through the whole launch.
;
; Two accesses are ordered on a GPU only if one thread made both, or if they lie in different
; epochs of one block. Races are judged by that rule, and so do not depend on the order here.
;
; An access leaves a *stamp*: epoch << 31 | thread << 21 | line << 1 | is_atomic. Zero is none.
; A thread that stops leaves its *wait*: line << 1 | is_for_warp. Zero says that it has returned.

; A buffer, the status word, or shared memory.
%Region = type {
  i64,        ; 0 address
  i64,        ; 1 bytes
  i64,        ; 2 whether it may be written
  ptr,        ; 3 the cell of its first byte, or null if there can be no race
  i64         ; 4 log2 of the bytes that a cell stands for
}

; Two readers are enough: a write that races with any read races with one of them.
%Cell = type {
  i64,        ; 0 the last write
  i64,        ; 1 a read that no later one is known to follow
  i64         ; 2 a read that was not ordered after the one above
}

; The words that the lanes of a warp exchange in a shuffle or an mma.
%Mail = type [32 x [8 x i32]]

@regions = internal global ptr null           ; shared memory is the first
@region_count = internal global i64 0
@blocks = internal global i64 0
@threads = internal global i64 0
@descending = internal global i1 false
@start = internal global ptr null             ; i64 (ptr arguments, ptr frame)
@resume = internal global ptr null            ; void (ptr frame), or null if threads never wait
@arguments = internal global ptr null
@frames = internal global ptr null
@frame_bytes = internal global i64 0
@report = internal global ptr null            ; problem, block, thread, line, and three details

@block = internal global i64 0
@thread = internal global i64 0
@epoch = internal global i64 0
@first_epoch = internal global i64 0          ; of this block
@wait = internal global i64 0
@mail = internal global [2 x %Mail] zeroinitializer
@round = internal global i64 0                ; its last bit says which mail is being written
@escape = internal global [128 x i64] zeroinitializer, align 16

declare i32 @_setjmp(ptr, ptr) returns_twice  ; Windows alone reads the second argument
declare void @longjmp(ptr, i32) noreturn

; Abandons the launch. `problem` is a `Problem` of reports.py.
define internal void @fail(i64 %problem, i64 %line, i64 %a, i64 %b, i64 %c) noreturn cold noinline {
  %block = load i64, ptr @block
  %thread = load i64, ptr @thread
  %r0 = insertvalue [7 x i64] poison, i64 %problem, 0
  %r1 = insertvalue [7 x i64] %r0, i64 %block, 1
  %r2 = insertvalue [7 x i64] %r1, i64 %thread, 2
  %r3 = insertvalue [7 x i64] %r2, i64 %line, 3
  %r4 = insertvalue [7 x i64] %r3, i64 %a, 4
  %r5 = insertvalue [7 x i64] %r4, i64 %b, 5
  %r6 = insertvalue [7 x i64] %r5, i64 %c, 6
  %report = load ptr, ptr @report
  store [7 x i64] %r6, ptr %report
  call void @longjmp(ptr @escape, i32 1)
  unreachable
}

define internal void @refuse(i1 %wrong, i64 %problem, i64 %line, i64 %a, i64 %b, i64 %c) alwaysinline {
  br i1 %wrong, label %fail, label %fine
fail:
  call void @fail(i64 %problem, i64 %line, i64 %a, i64 %b, i64 %c)
  unreachable
fine:
  ret void
}

; ---- Scheduling

; `first_epochs` receives the first epoch of each block, in the order in which they run.
define void @run(ptr %start, ptr %resume, ptr %arguments, ptr %regions, i64 %region_count,
                 ptr %frames, i64 %frame_bytes, i64 %blocks, i64 %threads, i64 %descending,
                 ptr %first_epochs, ptr %report) {
  store ptr %start, ptr @start
  store ptr %resume, ptr @resume
  store ptr %arguments, ptr @arguments
  store ptr %regions, ptr @regions
  store i64 %region_count, ptr @region_count
  store ptr %frames, ptr @frames
  store i64 %frame_bytes, ptr @frame_bytes
  store i64 %blocks, ptr @blocks
  store i64 %threads, ptr @threads
  %is_descending = icmp ne i64 %descending, 0
  store i1 %is_descending, ptr @descending
  store ptr %report, ptr @report
  store i64 0, ptr @epoch
  %jumped = call i32 @_setjmp(ptr @escape, ptr null)
  %has_failed = icmp ne i32 %jumped, 0
  br i1 %has_failed, label %done, label %work
work:
  call void @run_grid(ptr %first_epochs)
  br label %done
done:
  ret void
}

; Which of `count` blocks or threads takes the given turn.
define internal i64 @in_turn(i64 %turn, i64 %count) {
  %descending = load i1, ptr @descending
  %left = sub i64 %count, %turn
  %mirrored = sub i64 %left, 1
  %chosen = select i1 %descending, i64 %mirrored, i64 %turn
  ret i64 %chosen
}

define internal void @run_grid(ptr %first_epochs) noinline {
entry:
  %blocks = load i64, ptr @blocks
  br label %next_block
next_block:
  %turn = phi i64 [0, %entry], [%next, %block_done]
  %block = call i64 @in_turn(i64 %turn, i64 %blocks)
  store i64 %block, ptr @block
  %previous = load i64, ptr @epoch
  %first = add i64 %previous, 1
  store i64 %first, ptr @first_epoch
  %record = getelementptr i64, ptr %first_epochs, i64 %turn
  store i64 %first, ptr %record
  br label %next_epoch
next_epoch:
  %epoch = phi i64 [%first, %next_block], [%later, %next_epoch]
  store i64 %epoch, ptr @epoch
  %is_new = icmp eq i64 %epoch, %first
  %wait = call i64 @run_epoch(i1 %is_new)
  %later = add i64 %epoch, 1
  %has_returned = icmp eq i64 %wait, 0
  br i1 %has_returned, label %block_done, label %next_epoch
block_done:
  %next = add i64 %turn, 1
  %more = icmp ult i64 %next, %blocks
  br i1 %more, label %next_block, label %done
done:
  ret void
}

; Runs a block to its next barrier, or to its end. Returns the wait that all its threads share.
define internal i64 @run_epoch(i1 %is_new) {
entry:
  %threads = load i64, ptr @threads
  br label %next_warp
next_warp:
  %turn = phi i64 [0, %entry], [%next, %warp_done]
  %expected = phi i64 [0, %entry], [%wait, %warp_done]
  br label %next_round
next_round:
  %starts = phi i1 [%is_new, %next_warp], [false, %next_round]
  %wait = call i64 @run_round(i64 %turn, i1 %starts)
  %is_for_warp = trunc i64 %wait to i1
  br i1 %is_for_warp, label %next_round, label %warp_done
warp_done:
  call void @agree(i64 %turn, i64 0, i64 %wait, i64 %expected)
  %next = add i64 %turn, 32
  %more = icmp ult i64 %next, %threads
  br i1 %more, label %next_warp, label %done
done:
  ret i64 %wait
}

; Runs each lane of a warp until it waits or returns. Returns the wait that they all share.
define internal i64 @run_round(i64 %first_turn, i1 %starts) {
entry:
  %threads = load i64, ptr @threads
  %start = load ptr, ptr @start
  %resume = load ptr, ptr @resume
  %arguments = load ptr, ptr @arguments
  %frames = load ptr, ptr @frames
  %frame_bytes = load i64, ptr @frame_bytes
  %round = load i64, ptr @round
  %new_round = add i64 %round, 1
  store i64 %new_round, ptr @round
  %end = add i64 %first_turn, 32
  br label %next_lane
next_lane:
  %turn = phi i64 [%first_turn, %entry], [%next, %stopped]
  %expected = phi i64 [0, %entry], [%wait, %stopped]
  %thread = call i64 @in_turn(i64 %turn, i64 %threads)
  store i64 %thread, ptr @thread
  store i64 0, ptr @wait
  %offset = mul i64 %thread, %frame_bytes
  %frame = getelementptr i8, ptr %frames, i64 %offset
  br i1 %starts, label %begin, label %begun
begin:
  call i64 %start(ptr %arguments, ptr %frame)
  br label %begun
begun:
  %is_coroutine = icmp ne ptr %resume, null
  br i1 %is_coroutine, label %continue, label %stopped
continue:
  call void %resume(ptr %frame)
  br label %stopped
stopped:
  %wait = load i64, ptr @wait
  call void @agree(i64 %turn, i64 %first_turn, i64 %wait, i64 %expected)
  %next = add i64 %turn, 1
  %more = icmp ult i64 %next, %end
  br i1 %more, label %next_lane, label %done
done:
  ret i64 %wait
}

; Every thread of a group must stop where the first one did.
define internal void @agree(i64 %turn, i64 %first_turn, i64 %wait, i64 %expected) {
  %is_later = icmp ne i64 %turn, %first_turn
  %differs = icmp ne i64 %wait, %expected
  %diverges = and i1 %is_later, %differs
  %threads = load i64, ptr @threads
  %other = call i64 @in_turn(i64 %first_turn, i64 %threads)
  %line = lshr i64 %wait, 1
  %other_line = lshr i64 %expected, 1
  call void @refuse(i1 %diverges, i64 6, i64 %line, i64 %other, i64 %other_line, i64 0)
  ret void
}

; ---- Memory

; Checks a load (`kind` 0), a store (1) or an atomic update (2) of `bytes` at `pointer`.
; `claimed` is the region that the pointer was derived from, or -1 if that is not known.
define void @monitor.access(i64 %line, i64 %kind, ptr %pointer, i64 %bytes, i64 %alignment, i64 %claimed) {
entry:
  %address = ptrtoint ptr %pointer to i64
  %index = call i64 @locate(i64 %line, i64 %address, i64 %bytes, i64 %claimed)
  %region = call %Region @region(i64 %index)
  %base = extractvalue %Region %region, 0
  %offset = sub i64 %address, %base
  %low_bits = sub i64 %alignment, 1
  %excess = and i64 %address, %low_bits
  %is_misaligned = icmp ne i64 %excess, 0
  call void @refuse(i1 %is_misaligned, i64 2, i64 %line, i64 %index, i64 %offset, i64 %alignment)
  %writes = icmp ne i64 %kind, 0
  %permission = extractvalue %Region %region, 2
  %is_read_only = icmp eq i64 %permission, 0
  %trespasses = and i1 %writes, %is_read_only
  call void @refuse(i1 %trespasses, i64 3, i64 %line, i64 %index, i64 %offset, i64 0)
  %cells = extractvalue %Region %region, 3
  %is_watched = icmp ne ptr %cells, null
  br i1 %is_watched, label %watch, label %done
watch:
  %shift = extractvalue %Region %region, 4
  %stamp = call i64 @stamp(i64 %line, i64 %kind)
  %end = add i64 %offset, %bytes
  %step = shl i64 1, %shift
  br label %next_cell
next_cell:
  %at = phi i64 [%offset, %watch], [%next, %next_cell]
  %position = lshr i64 %at, %shift
  %cell = getelementptr %Cell, ptr %cells, i64 %position
  call void @touch(ptr %cell, i64 %stamp, i64 %kind, i64 %line, i64 %index, i64 %at)
  %next = add i64 %at, %step
  %more = icmp ult i64 %next, %end
  br i1 %more, label %next_cell, label %done
done:
  ret void
}

define internal %Region @region(i64 %index) alwaysinline {
  %regions = load ptr, ptr @regions
  %place = getelementptr %Region, ptr %regions, i64 %index
  %region = load %Region, ptr %place
  ret %Region %region
}

define internal i1 @holds(i64 %index, i64 %address, i64 %bytes) alwaysinline {
  %region = call %Region @region(i64 %index)
  %base = extractvalue %Region %region, 0
  %size = extractvalue %Region %region, 1
  %offset = sub i64 %address, %base
  %room = call i64 @llvm.usub.sat.i64(i64 %size, i64 %offset)
  %fits = icmp ule i64 %bytes, %room
  ret i1 %fits
}

; The region that an access lies in. An update in place lies in two, and the written one counts.
define internal i64 @locate(i64 %line, i64 %address, i64 %bytes, i64 %claimed) alwaysinline {
entry:
  %is_known = icmp sge i64 %claimed, 0
  br i1 %is_known, label %confirm, label %search
confirm:
  %is_inside = call i1 @holds(i64 %claimed, i64 %address, i64 %bytes)
  %is_outside = xor i1 %is_inside, true
  call void @refuse(i1 %is_outside, i64 1, i64 %line, i64 %claimed, i64 %address, i64 %bytes)
  ret i64 %claimed
search:
  %index = phi i64 [0, %entry], [%next, %search]
  %earlier = phi i64 [-1, %entry], [%match, %search]
  %is_here = call i1 @holds(i64 %index, i64 %address, i64 %bytes)
  %match = select i1 %is_here, i64 %index, i64 %earlier
  %region = call %Region @region(i64 %index)
  %written = extractvalue %Region %region, 2
  %is_written = icmp ne i64 %written, 0
  %is_best = and i1 %is_here, %is_written
  %next = add i64 %index, 1
  %count = load i64, ptr @region_count
  %is_last = icmp eq i64 %next, %count
  %is_over = or i1 %is_best, %is_last
  br i1 %is_over, label %searched, label %search
searched:
  %is_lost = icmp slt i64 %match, 0
  call void @refuse(i1 %is_lost, i64 1, i64 %line, i64 -1, i64 %address, i64 %bytes)
  ret i64 %match
}

define internal i64 @stamp(i64 %line, i64 %kind) alwaysinline {
  %epoch = load i64, ptr @epoch
  %thread = load i64, ptr @thread
  %when = shl i64 %epoch, 31
  %who = shl i64 %thread, 21
  %where = shl i64 %line, 1
  %how = lshr i64 %kind, 1
  %high = or i64 %when, %who
  %low = or i64 %where, %how
  %stamp = or i64 %high, %low
  ret i64 %stamp
}

define internal i1 @predates_block(i64 %stamp) alwaysinline {
  %epoch = lshr i64 %stamp, 31
  %first_epoch = load i64, ptr @first_epoch
  %predates = icmp ult i64 %epoch, %first_epoch
  ret i1 %predates
}

; Whether nothing orders an earlier access before this one. Other blocks had other shared memory.
define internal i1 @is_unordered(i64 %earlier, i64 %stamp, i1 %is_shared) alwaysinline {
  %difference = xor i64 %earlier, %stamp
  %same_epoch = icmp ult i64 %difference, 2147483648
  %other_thread = icmp uge i64 %difference, 2097152
  %by_neighbour = and i1 %same_epoch, %other_thread
  %predates = call i1 @predates_block(i64 %earlier)
  %exists = icmp ne i64 %earlier, 0
  %other_block = and i1 %predates, %exists
  %by_other_block = select i1 %is_shared, i1 false, i1 %other_block
  %unordered = or i1 %by_neighbour, %by_other_block
  ret i1 %unordered
}

define internal void @touch(ptr %cell, i64 %stamp, i64 %kind, i64 %line, i64 %index, i64 %offset) alwaysinline {
entry:
  %is_shared = icmp eq i64 %index, 0
  %first_slot = getelementptr %Cell, ptr %cell, i64 0, i32 1
  %second_slot = getelementptr %Cell, ptr %cell, i64 0, i32 2
  %write = load i64, ptr %cell
  %first_read = load i64, ptr %first_slot
  %after_write = call i1 @is_unordered(i64 %write, i64 %stamp, i1 %is_shared)
  %after_read = call i1 @is_unordered(i64 %first_read, i64 %stamp, i1 %is_shared)
  %common = and i64 %write, %stamp
  %both_atomic = trunc i64 %common to i1
  %races = select i1 %both_atomic, i1 false, i1 %after_write
  call void @refuse(i1 %races, i64 5, i64 %line, i64 %index, i64 %offset, i64 %write)
  %uses_value = icmp ne i64 %kind, 1
  %uses_shared = and i1 %uses_value, %is_shared
  %is_stale = call i1 @predates_block(i64 %write)
  %is_unwritten = and i1 %uses_shared, %is_stale
  call void @refuse(i1 %is_unwritten, i64 4, i64 %line, i64 %index, i64 %offset, i64 0)
  %reads = icmp eq i64 %kind, 0
  br i1 %reads, label %read, label %overwrite
read:
  %slot = select i1 %after_read, ptr %second_slot, ptr %first_slot
  store i64 %stamp, ptr %slot
  ret void
overwrite:
  call void @refuse(i1 %after_read, i64 5, i64 %line, i64 %index, i64 %offset, i64 %first_read)
  %second_read = load i64, ptr %second_slot
  %after_second = call i1 @is_unordered(i64 %second_read, i64 %stamp, i1 %is_shared)
  call void @refuse(i1 %after_second, i64 5, i64 %line, i64 %index, i64 %offset, i64 %second_read)
  ; Of two unordered atomic updates, the older is the one that a later read may race with.
  %kept = select i1 %after_write, i64 %write, i64 %stamp
  store i64 %kept, ptr %cell
  ret void
}

; ---- Instructions

; The host would trap where a GPU gives some number.
define void @monitor.division(i64 %line, i64 %undefined_lanes) {
  %is_undefined = icmp ne i64 %undefined_lanes, 0
  call void @refuse(i1 %is_undefined, i64 7, i64 %line, i64 0, i64 0, i64 0)
  ret void
}

define internal i32 @register(ptr %variable) {
  %wide = load i64, ptr %variable
  %value = trunc i64 %wide to i32
  ret i32 %value
}

define i32 @monitor.tid() {
  %value = call i32 @register(ptr @thread)
  ret i32 %value
}

define i32 @monitor.ntid() {
  %value = call i32 @register(ptr @threads)
  ret i32 %value
}

define i32 @monitor.ctaid() {
  %value = call i32 @register(ptr @block)
  ret i32 %value
}

define i32 @monitor.nctaid() {
  %value = call i32 @register(ptr @blocks)
  ret i32 %value
}

; Called just before a thread suspends itself.
define void @monitor.wait(i64 %wait) {
  store i64 %wait, ptr @wait
  ret void
}

define internal i32 @lane() {
  %thread = call i32 @monitor.tid()
  %lane = and i32 %thread, 31
  ret i32 %lane
}

; Where a lane posts a word in this round (`age` 0), or where it did in the last (1).
define internal ptr @letter(i64 %age, i32 %lane, i32 %word) {
  %round = load i64, ptr @round
  %then = sub i64 %round, %age
  %side = and i64 %then, 1
  %place = getelementptr %Mail, ptr @mail, i64 %side, i32 %lane, i32 %word
  ret ptr %place
}

define void @monitor.post(i32 %word, i32 %value) {
  %lane = call i32 @lane()
  %place = call ptr @letter(i64 0, i32 %lane, i32 %word)
  store i32 %value, ptr %place
  ret void
}

; The result of `shfl.sync`, once every lane has posted its value. `mode` counts through up, down,
; bfly and idx. `control` holds the lane that bounds a segment, and above it the segments' mask.
define i32 @monitor.shuffle(i32 %mode, i32 %operand, i32 %control) {
  %lane = call i32 @lane()
  %amount = and i32 %operand, 31
  %high = lshr i32 %control, 8
  %segment_bits = and i32 %high, 31
  %inner_bits = xor i32 %segment_bits, 31
  %segment = and i32 %lane, %segment_bits
  %clamp = and i32 %control, %inner_bits
  %bound = or i32 %segment, %clamp
  %up = sub i32 %lane, %amount
  %down = add i32 %lane, %amount
  %across = xor i32 %lane, %amount
  %within = and i32 %amount, %inner_bits
  %named = or i32 %segment, %within
  %c0 = insertelement <4 x i32> poison, i32 %up, i32 0
  %c1 = insertelement <4 x i32> %c0, i32 %down, i32 1
  %c2 = insertelement <4 x i32> %c1, i32 %across, i32 2
  %choices = insertelement <4 x i32> %c2, i32 %named, i32 3
  %wanted = extractelement <4 x i32> %choices, i32 %mode
  %is_up = icmp eq i32 %mode, 0
  %not_below = icmp sge i32 %wanted, %bound
  %not_above = icmp sle i32 %wanted, %bound
  %is_valid = select i1 %is_up, i1 %not_below, i1 %not_above
  %source = select i1 %is_valid, i32 %wanted, i32 %lane
  %place = call ptr @letter(i64 1, i32 %source, i32 0)
  %value = load i32, ptr %place
  ret i32 %value
}

; One of a lane's four results of `mma.m16n8`, once every lane has posted its words of the left
; operand from 0, and those of the right one from 4. A word holds one tf32 (`format` 0), or two
; float16 (1) or bfloat16 (2) that are adjacent in depth.
;
; Four adjacent lanes share rows g and g + 8 of the left operand and of the result, and column g of
; the right operand. A *slab* of the depth is one word of each of the four.
define float @monitor.mma(i32 %format, i32 %slabs, i32 %element, float %addend) {
entry:
  %lane = call i32 @lane()
  %row_lanes = and i32 %lane, 28
  %row_half = lshr i32 %element, 1
  %member = and i32 %lane, 3
  %even_column = shl i32 %member, 1
  %odd = and i32 %element, 1
  %column = or i32 %even_column, %odd
  %column_lanes = shl i32 %column, 2
  %words = shl i32 %slabs, 2
  br label %next_word
next_word:
  %word = phi i32 [0, %entry], [%next, %next_word]
  %total = phi float [%addend, %entry], [%sum, %next_word]
  %holder = and i32 %word, 3
  %slab = lshr i32 %word, 2
  %left_lane = or i32 %row_lanes, %holder
  %left_pair = shl i32 %slab, 1
  %left_word = or i32 %left_pair, %row_half
  %left = call <2 x float> @factors(i32 %format, i32 %left_lane, i32 %left_word)
  %right_lane = or i32 %column_lanes, %holder
  %right_word = or i32 %slab, 4
  %right = call <2 x float> @factors(i32 %format, i32 %right_lane, i32 %right_word)
  %products = fmul <2 x float> %left, %right
  %sum = call float @llvm.vector.reduce.fadd.v2f32(float %total, <2 x float> %products)
  %next = add i32 %word, 1
  %more = icmp ult i32 %next, %words
  br i1 %more, label %next_word, label %done
done:
  ret float %sum
}

; The numbers in a posted word. A tf32, which is a float32 less its last 13 bits, comes with a zero.
define internal <2 x float> @factors(i32 %format, i32 %lane, i32 %word) alwaysinline {
entry:
  %place = call ptr @letter(i64 1, i32 %lane, i32 %word)
  %bits = load i32, ptr %place
  %pair = bitcast i32 %bits to <2 x i16>
  %wide = zext <2 x i16> %pair to <2 x i32>
  %top = shl <2 x i32> %wide, splat (i32 16)
  %as_bfloat16 = bitcast <2 x i32> %top to <2 x float>
  switch i32 %format, label %tf32 [i32 1, label %float16  i32 2, label %bfloat16]
tf32:
  %kept = and i32 %bits, -8192
  %number = bitcast i32 %kept to float
  %padded = insertelement <2 x float> zeroinitializer, float %number, i32 0
  ret <2 x float> %padded
bfloat16:
  ret <2 x float> %as_bfloat16
float16:                                      ; by hand, as not every host has an instruction
  %magnitude = and <2 x i32> %wide, splat (i32 32767)
  %aligned = shl <2 x i32> %magnitude, splat (i32 13)
  %is_finite = icmp ult <2 x i32> %magnitude, splat (i32 31744)
  %special = or <2 x i32> %aligned, splat (i32 2139095040)
  %chosen = select <2 x i1> %is_finite, <2 x i32> %aligned, <2 x i32> %special
  %unscaled = bitcast <2 x i32> %chosen to <2 x float>
  %scaled = fmul <2 x float> %unscaled, splat (float 0x46F0000000000000) ; 2^112
  %signed = call <2 x float> @llvm.copysign.v2f32(<2 x float> %scaled, <2 x float> %as_bfloat16)
  ret <2 x float> %signed
}

; `cvt.rna.tf32.f32`: a tie goes away from zero.
define i32 @monitor.tf32(float %value) {
  %bits = bitcast float %value to i32
  %raised = add i32 %bits, 4096
  %is_nan = fcmp uno float %value, %value
  %chosen = select i1 %is_nan, i32 2147483647, i32 %raised
  %rounded = and i32 %chosen, -8192
  ret i32 %rounded
}
