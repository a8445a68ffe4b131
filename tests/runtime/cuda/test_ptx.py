import pytest

from symgrad.ir.errors import CompilerError, InputError
from symgrad.runtime import workers
from symgrad.runtime.cuda.driver import Kernel
from symgrad.runtime.cuda.ptx import ARCHITECTURES, to_ptx


def kernel(body, name="k", convention="ptx_kernel"):
    """`body` makes `%y` from the float `%x`."""
    source = f"""
    define {convention} void @{name}(ptr %status, i64 %ticket, ptr %b) {{
      %x = load float, ptr %b
      {body}
      store float %y, ptr %b
      ret void
    }}"""
    return Kernel(name, source, 32)


def adding(number):
    return kernel(f"%y = fadd float %x, {number}.0", f"add{number}")


@pytest.mark.parametrize("architecture", ARCHITECTURES)
def test_accesses_are_global_and_arithmetic_is_rounded_as_written(architecture):
    body = """
      %square = fmul float %x, %x
      %sum = fadd float %square, %x
      %root = call float @llvm.sqrt.f32(float %sum)
      %y = fdiv float %root, %x"""
    (text,) = to_ptx([kernel(body)], architecture)
    assert ".version 7.8" in text and f".target {architecture}" in text
    for wanted in (
        "ld.global",
        "st.global",
        "mul.rn.f32",
        "add.rn.f32",
        "sqrt.rn.f32",
        "div.rn.f32",
    ):
        assert wanted in text


@pytest.mark.parametrize(
    ("broken", "complaint"),
    [
        (kernel("%y = call float @llvm.sin.f32(float %x)"), "ended with status.*Cannot select"),
        (kernel("%y = call float @llvm.exp.f32(float %x)"), "ended with status"),
        (kernel("%y = fadd float %x, %absent"), "absent"),
        (kernel("%y = fneg float %x", convention=""), "found no kernel named k"),
    ],
    ids=["abort", "exit", "syntax", "no entry"],
)
def test_a_failure_in_llvm_is_an_exception(broken, complaint):
    with pytest.raises(CompilerError, match=f"(?s)'ptx'.*{complaint}"):
        to_ptx([broken], "sm_90")


def test_many_kernels_come_back_in_order_and_then_from_the_disk(monkeypatch):
    kernels = [adding(number) for number in (*range(1, 10), 3)]
    texts = to_ptx(kernels, "sm_80")
    assert all(f".entry {k.name}(" in text for k, text in zip(kernels, texts, strict=True))
    monkeypatch.setattr(workers, "submit", lambda *job: pytest.fail("compiled again"))
    assert to_ptx(kernels, "sm_80") == texts


def test_an_unknown_architecture_is_refused():
    with pytest.raises(InputError, match="sm_75, sm_80, sm_90"):
        to_ptx([adding(1)], "sm_70")
