"""Reads PTX back into LLVM IR, so that the simulator can run what a GPU is really given.

That checks LLVM's optimiser and its NVPTX back end, which the simulator otherwise never meets.
Instructions mean what the PTX manual says. One that is not known here is an error, and so is one
that approximates, flushes subnormals, or leaves ptxas free to fuse a multiply and an add.
"""

import operator
import re
from dataclasses import replace

from symgrad.compiler.llvm import halves
from symgrad.compiler.llvm.builder import Module
from symgrad.compiler.llvm.values import SCALAR, Pointer, Reg
from symgrad.ir.dtypes import DType
from symgrad.runtime.cuda.ptx import to_ptx

U32 = DType.uint32
_KINDS = {"b": "uint", "u": "uint", "s": "int", "f": "float"}
_TYPES = {f"{k}{n}": DType[f"{name}{n}"] for k, name in _KINDS.items() for n in (16, 32, 64)}
_TYPES |= {"b8": DType.uint8, "u8": DType.uint8, "s8": DType.int8, "pred": DType.bool}
_TYPES["f16x2"] = DType.float16
_REGISTERS = {"%p": "pred", "%rs": "b16", "%r": "b32", "%rd": "b64", "tmp": "b16"}
_ROUNDINGS = {"rni": "roundeven", "rzi": "trunc", "rmi": "floor", "rpi": "ceil"}
_RELATIONS = {
    "eq": Reg.eq,
    "ne": Reg.ne,
    **{n: getattr(operator, n) for n in ("lt", "le", "gt", "ge")},
}
_SHARED = re.compile(r"\.shared \.align (\d+) \.\w(\d+) ([\w$]+)(?:\[(\d+)\])?;")
_STATEMENT = re.compile(r"(\$\w+):|(?:@(!?%p\d+) )?([a-z][\w.]*)\s*([^;]*);")
_ARITHMETIC = {
    "add": operator.add,
    "sub": operator.sub,
    "mul": operator.mul,
    "mad": lambda a, b, c: a * b + c,
    "fma": Reg.fma,
    "div": lambda a, b: a / b if a.dtype.is_float else a // b,
    "rem": operator.mod,
    "rcp": lambda a: 1 / a,
    "sqrt": lambda a: a.intrinsic("sqrt"),
    "abs": abs,
    "neg": operator.neg,
    "min": lambda a, b: a.intrinsic("minnum", b) if a.dtype.is_float else a.min(b),
    "max": lambda a, b: a.intrinsic("maxnum", b) if a.dtype.is_float else a.max(b),
    "and": operator.and_,
    "or": operator.or_,
    "xor": operator.xor,
    "not": operator.invert,
}


def read_back(kernel, architecture="sm_90"):
    (ptx,) = to_ptx([kernel], architecture)
    return replace(kernel, source=_Reader(kernel.name).read(re.sub(r"//.*", "", ptx)))


def _unsigned(bits):
    return DType[f"uint{bits}"]


def _bits(value):
    return value if value.dtype is DType.bool else value.bitcast(_unsigned(value.dtype.bits))


def _parts(operand):
    return operand.strip("{}").split(", ")


def _shifted(shift, value, count):
    """A count that is too large is taken as the width."""
    count = count.min(value.dtype.bits).to(value.dtype)
    return shift(shift(value, count >> 1), count - (count >> 1))


def _computed(value):
    """Where a CPU passes a float32 NaN's bits on, a GPU has a NaN of its own."""
    return value.ne(value).select(0x7FFFFFFF, _bits(value)) if value.dtype.bits == 32 else value


class _Reader:
    def __init__(self, name):
        self.module = Module(converts_float16=True)
        self.builder = self.module.define(name, None, "ptx_kernel ", "nounwind")
        self.symbols, self.homes = {}, {}
        self.known, self.reloaded = {}, set()  # only registers that cross a label need memory

    def read(self, ptx):
        builder, size = self.builder, 0
        head, body = ptx.split("{", 1)
        for is_pointer, name in re.findall(r"\.param \.u64 (\.ptr \.align 1 )?(\w+)", head):
            if is_pointer:
                address = f"ptrtoint {builder.pointer_parameter(name).typed} to i64"
                self.symbols[name] = builder.emit(DType.uint64, SCALAR, address)
            else:
                self.symbols[name] = builder.parameter(name, DType.uint64)
        for alignment, bits, name, count in _SHARED.findall(ptx):
            size += -size % int(alignment)
            self.symbols[name] = builder.constant(size, DType.uint64)
            size += int(bits) // 8 * int(count or 1)
        space = f"[{max(size + -size % 16, 16)} x i8]"
        self.module.globals = [f"@shared = internal addrspace(3) global {space} undef"]
        self.shared = builder.assign("addrspacecast ptr addrspace(3) @shared to ptr")
        body = re.sub(r"\.(reg|shared|pragma) [^;]*;", "", body)
        for label, guard, opcode, text in _STATEMENT.findall(body):
            if label:
                builder.line(f"br label %{label}")
                builder.line(f"{label}:")
                self.known = {}
            else:
                self._statement(guard, *opcode.split("."), text=" ".join(text.split()))
        unread = {home for name, home in self.homes.items() if name not in self.reloaded}
        lines = str(self.module).split("\n")
        return "\n".join(line for line in lines if unread.isdisjoint(line.split()))

    def _statement(self, guard, name, *flags, text):
        operands = re.findall(r"\{.*?\}|[^, ]+", text)
        assert not {"approx", "full", "ftz", "sat", "cc", "local"} & {*flags}, (name, flags)
        if name == "bra":
            taken = self.get(guard, DType.bool).typed if guard else "i1 true"
            otherwise = "after" + self.builder.assign("add i32 0, 0")[1:]
            self.builder.line(f"br {taken}, label %{operands[0]}, label %{otherwise}")
            self.builder.line(f"{otherwise}:")
            return
        assert not guard
        types = [_TYPES[each] for each in flags if each in _TYPES]
        if name in _ARITHMETIC:
            self._arithmetic(name, flags, *types, *operands)
        else:
            getattr(self, f"_{name}")(flags, *types, *operands)

    def _home(self, name):
        dtype = _TYPES[_REGISTERS[name.rstrip("0123456789")]]
        if name not in self.homes:
            self.homes[name] = self.builder.allocate(self.builder.constant(0, dtype).type)
        return self.builder.constant(0, dtype), self.homes[name]

    def get(self, operand, dtype):
        builder = self.builder
        if operand[0] == "!":
            return ~self.get(operand[1:], dtype)
        if operand[0] == "{":
            parts, whole = _parts(operand), _unsigned(dtype.bits)
            width, value = dtype.bits // len(parts), builder.constant(0, whole)
            for position, part in enumerate(parts):
                value |= self.get(part, _unsigned(width)).to(whole) << position * width
        elif operand in self.symbols:
            value = self.symbols[operand]
        elif operand.endswith(".x"):
            value = builder.call_value(U32, SCALAR, f"llvm.nvvm.read.ptx.sreg.{operand[1:]}")
        elif operand[0] in "%t":
            if operand not in self.known:
                model, home = self._home(operand)
                self.reloaded.add(operand)
                loaded = builder.emit(model.dtype, SCALAR, f"load {model.type}, ptr {home}")
                self.known[operand] = loaded
            value = self.known[operand]
        else:
            number = int(re.sub(r"^0[fd]", "0x", operand).removesuffix("U"), 0)
            value = builder.constant(number, DType.uint64)
        return (
            value.to(dtype)
            if dtype is DType.bool
            else value.to(_unsigned(dtype.bits)).bitcast(dtype)
        )

    def set(self, operand, value):
        if operand[0] == "{":
            parts = _parts(operand)
            width = value.dtype.bits // len(parts)
            for position, part in enumerate(parts):
                self.set(part, (_bits(value) >> position * width).to(_unsigned(width)))
        elif operand != "_":
            model, home = self._home(operand)
            self.known[operand] = (_bits(value) if value.dtype.is_float else value).to(model.dtype)
            self.builder.line(f"store {self.known[operand].typed}, ptr {home}")

    def _numbers(self, flags, dtype, operand):
        """The one or two that an operand holds. A float16 is widened."""
        if "f16x2" in flags:
            pair = self.get(operand, U32)
            return [halves.widen(x.to(DType.uint16).bitcast(dtype)) for x in (pair, pair >> 16)]
        value = self.get(operand, dtype)
        return [halves.widen(value) if dtype.is_half else value]

    def _set_floats(self, out, dtype, values):
        if not dtype.is_half:
            self.set(out, _computed(values[0].to(dtype)))
            return
        low, *high = (_bits(halves.narrow(each, dtype)).to(U32) for each in values)
        self.set(out, low | high[0] << 16 if high else low)

    def _arithmetic(self, name, flags, dtype, out, *operands):
        function = _ARITHMETIC[name]
        if dtype.is_float:
            assert "rn" in flags or name in ("abs", "neg", "min", "max"), (name, flags)
            assert "NaN" not in flags
            numbers = [self._numbers(flags, dtype, each) for each in operands]
            self._set_floats(out, dtype, [*map(function, *numbers)])
        elif "hi" in flags and dtype.bits == 64:
            widen = "sext" if dtype.is_signed else "zext"
            assign = self.builder.assign
            a, b = (assign(f"{widen} {self.get(each, dtype).typed} to i128") for each in operands)
            high = assign(f"lshr i128 {assign(f'mul i128 {a}, {b}')}, 64")
            self.set(out, self.builder.emit(dtype, SCALAR, f"trunc i128 {high} to i64"))
        elif {"hi", "wide"} & {*flags}:
            wide = _TYPES[f"{flags[-1][0]}{2 * dtype.bits}"]
            factors = [self.get(each, dtype).to(wide) for each in operands[:2]]
            result = function(*factors, *(self.get(each, wide) for each in operands[2:]))
            self.set(out, result >> dtype.bits if "hi" in flags else result)
        else:
            self.set(out, function(*(self.get(each, dtype) for each in operands)))

    def _mov(self, flags, dtype, out, source):
        self.set(out, self.get(source, dtype))

    def _cvta(self, flags, dtype, out, source):
        assert "global" in flags
        self._mov(flags, dtype, out, source)

    def _cvt(self, flags, *arguments):
        if "tf32" in flags:
            source, out, operand = arguments
            rounding = "llvm.nvvm.f2tf32.rna", self.get(operand, source)
            self.set(out, self.builder.call_value(U32, SCALAR, *rounding))
            return
        target, source, out, *operands = arguments
        values = [self._numbers((), source, each)[0] for each in reversed(operands)]
        if flags[0] in _ROUNDINGS:
            values = [values[0].intrinsic(_ROUNDINGS[flags[0]])]
        if target.is_float:
            self._set_floats(out, target, values)
        elif source.is_float:
            sign, bits = "s" if target.is_signed else "u", values[0].dtype.bits
            saturating = f"llvm.fpto{sign}i.sat.i{target.bits}.f{bits}"
            result = self.builder.call_value(target, SCALAR, saturating, *values)
            if 64 in (source.bits, target.bits):
                result = values[0].ne(values[0]).select(1 << target.bits - 1, result)
            self.set(out, result)
        else:
            self.set(out, values[0].to(target))

    def _setp(self, flags, dtype, outs, *operands):
        numbers = [self._numbers(flags, dtype, each) for each in operands]
        for out, a, b in zip(outs.split("|"), *numbers, strict=True):
            unordered, relation = a.ne(a) | b.ne(b), flags[0]
            if relation in ("nan", "num"):
                self.set(out, unordered if relation == "nan" else ~unordered)
            else:
                self.set(out, unordered.select(relation[2:] == "u", _RELATIONS[relation[:2]](a, b)))

    def _selp(self, flags, dtype, out, a, b, condition):
        self.set(
            out, self.get(condition, DType.bool).select(self.get(a, dtype), self.get(b, dtype))
        )

    def _copysign(self, flags, dtype, out, sign, magnitude):
        self.set(out, self.get(magnitude, dtype).intrinsic("copysign", self.get(sign, dtype)))

    def _shl(self, flags, dtype, out, value, count):
        self.set(out, _shifted(operator.lshift, self.get(value, dtype), self.get(count, U32)))

    def _shr(self, flags, dtype, out, value, count):
        self.set(out, _shifted(operator.rshift, self.get(value, dtype), self.get(count, U32)))

    def _shf(self, flags, dtype, out, low, high, count):
        both, count = self.get(f"{{{low}, {high}}}", DType.uint64), self.get(count, U32)
        count = (count & 31 if "wrap" in flags else count.min(32)).to(DType.uint64)
        self.set(out, both << count >> 32 if "l" in flags else both >> count)

    def _bfe(self, flags, dtype, out, value, start, length):
        spare = dtype.bits - int(length)
        self.set(out, self.get(value, dtype) >> int(start) << spare >> spare)

    def _prmt(self, flags, dtype, out, low, high, choices):
        assert flags == ("b32",)
        both, result = self.get(f"{{{low}, {high}}}", DType.uint64), self.builder.constant(0, U32)
        for position in range(4):
            choice = self.get(choices, U32).to(DType.uint64) >> 4 * position
            byte = (both >> (choice & 7) * 8).to(DType.int8)
            byte = (choice & 8).ne(0).select(byte >> 7, byte)
            result |= _bits(byte).to(U32) << 8 * position
        self.set(out, result)

    def _popc(self, flags, dtype, out, value):
        self.set(out, self.get(value, dtype).intrinsic("ctpop"))

    def _address(self, flags, dtype, operand):
        base, _, offset = operand.strip("[]").partition("+")
        address = self.get(base, DType.int64) + int(offset or 0)
        if "shared" in flags:
            return (Pointer(self.builder, DType.uint8, self.shared) + address).to(dtype)
        assert "global" in flags
        return Pointer(self.builder, dtype, self.builder.assign(f"inttoptr {address.typed} to ptr"))

    def _ld(self, flags, dtype, outs, address):
        if "param" in flags:
            name, _, offset = address.strip("[]").partition("+")
            self.set(outs, (self.symbols[name] >> 8 * int(offset or 0)).to(dtype))
            return
        vector = self._address(flags, dtype, address).load_aligned(len(_parts(outs)))
        for lane, out in enumerate(_parts(outs)):
            self.set(out, vector.lane(lane))

    def _st(self, flags, dtype, address, values):
        vector = self.builder.constant(0, dtype, len(_parts(values)))
        for lane, value in enumerate(_parts(values)):
            vector = vector.with_lane(lane, self.get(value, dtype))
        self._address(flags, dtype, address).store_aligned(vector)

    def _atom(self, flags, dtype, out, address, value):
        assert flags[-2:] == ("min", "u64")
        operands = f"{self._address(flags, dtype, address).typed}, {self.get(value, dtype).typed}"
        self.set(out, self.builder.emit(dtype, SCALAR, f"atomicrmw umin {operands} monotonic"))

    def _bar(self, flags, number):
        self.builder.call(
            "llvm.nvvm.barrier.cta.sync.aligned.all", self.builder.constant(int(number), U32)
        )

    def _shfl(self, flags, dtype, out, *operands):
        mask = self.builder.constant(int(operands[-1]), U32)
        arguments = mask, *(self.get(each, U32) for each in operands[:-1])
        callee = f"llvm.nvvm.shfl.sync.{flags[1]}.i32"
        self.set(out, self.builder.call_value(U32, SCALAR, callee, *arguments))

    def _mma(self, flags, *arguments):
        outs, left, right, addends = map(_parts, arguments[-4:])
        form = f"{flags[2]}.row.col.{'f32.f32' if flags[6] == 'f16' else flags[6]}"
        values = [self.get(each, U32) for each in left + right]
        values += [self.get(each, DType.float32) for each in addends]
        sums, listed = "{float, float, float, float}", ", ".join(each.typed for each in values)
        results = self.builder.assign(f"call {sums} @llvm.nvvm.mma.{form}({listed})")
        for position, out in enumerate(outs):
            text = f"extractvalue {sums} {results}, {position}"
            self.set(out, self.builder.emit(DType.float32, SCALAR, text))

    def _ret(self, flags):
        self.builder.return_()
