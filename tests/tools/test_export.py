"""Exports, built into C programs and run."""

import os
import re
import runpy
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy

import symgrad as sg
from symgrad import sym
from symgrad.compiler.bisection.trials import run_on
from symgrad.compiler.export import export
from symgrad.compiler.export.processors import machine_for
from symgrad.compiler.export.variants import compile_variants
from symgrad.ir.step import Step
from symgrad.runtime.native import host
from tests.compiler.test_tapes import there_and_back
from tests.machines import AVX2, runs_here

CC, CXX = shutil.which("gcc") or shutil.which("cc"), shutil.which("g++")
ARM_CC, ARM_EMULATOR = shutil.which("aarch64-linux-gnu-gcc"), shutil.which("qemu-aarch64")
STRICT = "-Wall", "-Wextra", "-Werror", "-pedantic", "-trigraphs"
C99 = CC, "-std=c99", *STRICT, "-fPIE", "-pie"

PRELUDE = r"""
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define EXPECT(call, wanted) \
    do { if ((call) != (wanted)) { fprintf(stderr, "%s\n", #call); exit(1); } } while (0)
#define OK(call) EXPECT(call, 0)
#define READ(array) EXPECT(fread(array, sizeof array, 1, stdin), 1)
#define WRITE(array) EXPECT(fwrite(array, sizeof array, 1, stdout), 1)
"""

NOISY_STEP = """
    sg.seed(3)
    wide = sym.batch_norm(sym.dense(x, units=256, name="wide"), training=True, name="norm")
    noisy = sym.dense(sym.dropout(sym.relu(wide), 0.25, training=True), units=3, name="last")
    cost = sym.softmax_cross_entropy(noisy, t, name="loss")
    train = sg.compile(cost, updates=optim.Adam(lr=0.01).updates(cost))
"""

TRAINER = """
    #include "model.h"

    int main(int argc, char **argv) {
        static float x[MODEL_IN_X_SIZE], loss[MODEL_OUT_LOSS_SIZE];
        static int64_t t[MODEL_IN_T_SIZE];
        model_arrays arrays = {.in_x = x, .in_t = t, .out_loss = loss};
        model_instance *model;
        EXPECT(argc, 4);
        OK(model_load(&model, argv[1]));
        OK(model_set_threads(model, atoi(argv[3])));
        while (fread(x, sizeof x, 1, stdin)) {
            READ(t);
            OK(model_run(model, &arrays));
            WRITE(loss);
        }
        OK(model_save(model, argv[2]));
        model_free(model);
        return 0;
    }
"""


@pytest.fixture
def build():
    """Compiles a program with every object in the folder, and gives a function that runs it."""
    if CC is None:
        pytest.skip("there is no C compiler")

    def build(source, compiler=C99, libraries=(), emulator=()):
        Path("main.c").write_text(PRELUDE + source)
        objects = Path().glob("*.o")
        command = [*compiler, "main.c", "-x", "none", *objects, "-pthread", *libraries]
        built = subprocess.run(command, capture_output=True, text=True)
        assert built.returncode == 0 and not built.stderr, built.stderr

        def execute(*arguments, arrays=()):
            data = b"".join(each.tobytes() for each in arrays)
            command = [*emulator, "./a.out", *arguments]
            ended = subprocess.run(command, input=data, capture_output=True, timeout=60)
            assert (ended.returncode, ended.stderr) == (0, b"")
            return ended.stdout

        return execute

    return build


@pytest.fixture
def training(write):
    """Saves a training step, and gives it with some batches, as x and t in turn."""
    write(NOISY_STEP)
    train, rng = runpy.run_path("model.py")["train"], np.random.default_rng(1)
    batches = [(rng.normal(size=(512, 6)).astype("float32"), rng.integers(3, size=512))] * 7
    train(x=batches[0][0], t=batches[0][1])  # so that no state is at its first value
    sg.save("train.sg", train)
    return train, [array for batch in batches[1:] for array in batch]


def losses_of(train, arrays):
    return np.array([train(x=x, t=t) for x, t in zip(arrays[::2], arrays[1::2], strict=True)])


def test_training_in_c_gives_pythons_losses_and_state(training, output, build):
    train, arrays = training
    output("export", "train.sg", "--dim", "batch=512")
    execute = build(TRAINER, libraries=[] if host().has("fma") else ["-lm"])
    first = execute("model.weights", "later.weights", "1", arrays=arrays[:6])
    resumed = execute("later.weights", "later.weights", "3", arrays=arrays[6:])

    expected = losses_of(train, arrays)
    assert expected[-1] < expected[0]
    np.testing.assert_array_equal(np.frombuffer(first + resumed, "float32"), expected)
    saved = safetensors.numpy.load_file("later.weights")
    assert any("adam" in name for name in train.params) and "norm_moving_mean" in train.params
    for name, value in train.params.items():
        np.testing.assert_array_equal(saved[name], value, strict=True)
    assert not [*Path().glob("*draft*")]


@pytest.mark.exhaustive
@pytest.mark.parametrize("cpu", ["x86-64", "x86-64-v2", "x86-64-v3", "aarch64"])
def test_training_on_another_processor_agrees(cpu, training, output, build):
    train, arrays = training
    if cpu == "aarch64":
        if not (ARM_CC and ARM_EMULATOR):
            pytest.skip("there is no cross compiler or no emulator")
        output("export", "train.sg", "--dim", "batch=512", "--triple", "aarch64-linux-gnu")
        execute = build(TRAINER, [ARM_CC, "-static"], emulator=[ARM_EMULATOR])
    else:
        if not runs_here(AVX2):
            pytest.skip("this processor cannot run it")
        output("export", "train.sg", "--dim", "batch=512", "--cpu", cpu)
        execute = build(TRAINER, libraries=["-lm"])
    losses = np.frombuffer(execute("model.weights", "later.weights", "2", arrays=arrays), "float32")
    np.testing.assert_allclose(losses, losses_of(train, arrays), rtol=1e-4)


def test_complex_arrays_are_laid_out_as_in_c(write, output, build):
    write("""
        z = sym.Variable("z", (3,), "complex128")
        y = sym.multiply(z, sym.Variable("w", (3,), "complex128", init=1 + 2j), name="y")
    """)
    output("export", "model.py:y")
    execute = build("""
        #include "model.h"

        int main(void) {
            double _Complex z[3], y[3];
            model_arrays arrays = {.in_z = (double *)z, .out_y = (double *)y};
            model_instance *model;
            OK(model_load(&model, "model.weights"));
            READ(z);
            OK(model_run(model, &arrays));
            WRITE(y);
            model_free(model);
            return 0;
        }
    """)
    z = np.array([1 + 1j, 2, -3j])
    np.testing.assert_array_equal(np.frombuffer(execute(arrays=[z]), z.dtype), z * (1 + 2j))


def test_one_export_trains_at_every_size_with_pythons_bits(write, output, build):
    write("train = sg.compile([loss, logits], updates=optim.Adam(lr=0.01).updates(loss))")
    train, rng = runpy.run_path("model.py")["train"], np.random.default_rng(1)
    sg.save("train.sg", train)
    assert "in 4 variants" in output("export", "train.sg", "--open", "batch=0..40")
    execute = build(
        """
        #include "model.h"

        int main(void) {
            model_lengths lengths;
            model_sizes sizes;
            model_instance *model;
            float loss;
            OK(model_load(&model, "model.weights"));
            OK(model_set_threads(model, 2));
            while (fread(&lengths, sizeof lengths, 1, stdin)) {
                OK(model_measure(&lengths, &sizes));
                EXPECT(sizes.out_fc2.shape[0], lengths.n_batch);
                EXPECT(sizes.out_fc2.elements <= MODEL_OUT_FC2_MAX_SIZE, true);
                float *x = malloc(sizes.in_x.bytes), *scores = malloc(sizes.out_fc2.bytes);
                int64_t *t = malloc(sizes.in_t.bytes);
                model_arrays arrays = {.in_x = x, .in_t = t, .out_output0 = &loss};
                EXPECT(fread(x, 1, sizes.in_x.bytes, stdin), sizes.in_x.bytes);
                EXPECT(fread(t, 1, sizes.in_t.bytes, stdin), sizes.in_t.bytes);
                if (lengths.n_batch) {
                    EXPECT(model_run(model, &arrays, &lengths), MODEL_NULL_ARRAY);
                    arrays.out_fc2 = x + sizes.in_x.elements - 1;
                    EXPECT(model_run(model, &arrays, &lengths), MODEL_OVERLAP);
                    arrays.out_fc2 = scores;
                    t[0] += 3;
                    const char *fault = model_message(model_run(model, &arrays, &lengths));
                    EXPECT(strstr(fault, "a label is out of range for length 3"), fault);
                    t[0] -= 3;
                }
                OK(model_run(model, &arrays, &lengths));
                fwrite(&loss, sizeof loss, 1, stdout);
                fwrite(scores, 1, sizes.out_fc2.bytes, stdout);
            }
            lengths.n_batch = MODEL_N_BATCH_MAX + 1;
            EXPECT(model_measure(&lengths, &sizes), MODEL_BAD_LENGTH);
            lengths.n_batch = -1;
            EXPECT(model_run(model, &(model_arrays){0}, &lengths), MODEL_BAD_LENGTH);
            return 0;
        }
        """,
        libraries=["-lm"],
    )
    given, expected = [], []
    for size in rng.permutation(41):
        x, t = rng.normal(size=(size, 6)).astype("float32"), rng.integers(3, size=size)
        given += np.uint64(size), x, t
        expected += train(x=x, t=t)
    found = np.frombuffer(execute(arrays=given), "float32")
    np.testing.assert_array_equal(found, np.concatenate(expected, axis=None))


def test_variants_see_new_weights_and_sizes_that_the_graph_refuses_are_a_status(write, run, build):
    write("""
        v = sym.Variable("v", ("n",), "float32")
        y = sym.reshape(v, (-1, 8)) @ (2 * sym.Variable("w", (8, 32), "float32", init=1.0))
    """)
    status, _, err = run("export", "model.py:y", "--open", "n=8..40")
    assert status == 0 and "some sizes in range will give MODEL_BAD_LENGTH: at n=" in err
    execute = build("""
        #include "model.h"

        int main(void) {
            static float v[MODEL_IN_V_MAX_SIZE], w[8 * 32], y[MODEL_OUT_OUTPUT0_MAX_SIZE];
            model_instance *model;
            OK(model_load(&model, "model.weights"));
            for (int i = 0; i < 40; i++) v[i] = 1;
            for (int weight = 1; weight <= 2; weight++) {
                for (size_t n = 0; n <= 48; n++) {
                    int status = model_run(model, &(model_arrays){v, y}, &(model_lengths){n});
                    EXPECT(status, n % 8 || n < 8 || n > 40 ? MODEL_BAD_LENGTH : MODEL_OK);
                    if (!status) EXPECT(y[n * 4 - 1], 16 * weight);
                }
                for (int i = 0; i < 8 * 32; i++) w[i] = 2;
                OK(model_set(model, "w", w, sizeof w));
            }
            return 0;
        }
    """)
    assert execute() == b""


def test_weights_suit_any_range_of_one_graph(output):
    files = set()
    for sizes in "1..1", "2..9":
        output("export", "model.py:hidden", "--open", f"batch={sizes}")
        with safetensors.safe_open("model.weights", "numpy") as file:
            files.add(file.metadata()["symgrad.export"].split()[0])
    assert len(files) == 1


def test_too_many_variants_are_explained(write, error, monkeypatch):
    write("y = x + x")
    monkeypatch.setattr("symgrad.compiler.export.variants._MOST_VARIANTS", 2)
    message = error("export", "model.py:y", "--open", "batch=0..9")
    assert "'batch' would need over 2 variants" in message and "--dim" in message


def test_an_onnx_file_infers_and_notices_new_weights(tagger, output, build):
    output("export", "net.onnx", "--dim", "batch=3", "--dim", "length=20", "--name", "net")
    execute = build(
        """
        #include "net.h"

        int main(void) {
            static float scale[NET_IN_SCALE_SIZE], weight[40 * 48];
            static float scores[NET_OUT_SCORES_SIZE], embedded[NET_OUT_EMBEDDED_SIZE];
            static int64_t tokens[NET_IN_TOKENS_SIZE];
            net_arrays arrays = {scale, tokens, scores, embedded};
            net_instance *net;
            READ(scale);
            READ(tokens);
            READ(weight);
            OK(net_load(&net, "net.weights"));
            OK(net_run(net, &arrays));
            WRITE(scores); WRITE(embedded);
            OK(net_set(net, "weight", weight, sizeof weight));
            OK(net_run(net, &arrays));
            WRITE(scores); WRITE(embedded);
            return 0;
        }
        """,
        libraries=["-lm"],
    )
    rng = np.random.default_rng(2)
    scale, weight = rng.random((3, 20), "float32"), rng.random((40, 48), "float32")
    tokens = rng.integers(50, size=(3, 20))
    found = np.frombuffer(execute(arrays=[scale, tokens, weight]), "float32")
    expected = np.concatenate([*tagger(scale, tokens), *tagger(scale, tokens, weight)], axis=None)
    np.testing.assert_allclose(found, expected, atol=1e-5)


HOSTILE = [
    *['a"b', "a'b", "a b", "A_B", "a_b_2", "*/ #error /*", "line\nbreak\\", "what??/", "%s%n"],
    *["int", "class", "NULL", "errno", "1st", "é", "名前", "$prefix ${tables}", "nul\0l", "nul"],
    *["x" * 300, "x" * 301, '" }\n@api.run = global i8 0', "\x017"],
]


@pytest.mark.parametrize("language", ["c", "c++"])
def test_names_stay_data(language, write, output, build):
    if language == "c++" and CXX is None:
        pytest.skip("there is no C++ compiler")
    write(f"""
        scalar = lambda name, init=None: sym.Variable(name, (), "int32", init=init)
        it = [
            sym.add(scalar(n), scalar(n + "?", init=i), name=n)
            for i, n in enumerate({HOSTILE!r})
        ]
    """)
    output("export", "model.py:it", "--name", "symgrad")
    assert Path("symgrad.h").read_bytes().isascii()
    source = r"""
        #include "symgrad.h"

        int main(void) {
            enum { COUNT = sizeof symgrad_inputs / sizeof *symgrad_inputs - 1 };
            int32_t numbers[2 * COUNT], *pointers[2 * COUNT], weight;
            symgrad_arrays arrays;
            symgrad_instance *model;
            for (int i = 0; i < 2 * COUNT; i++) *(pointers[i] = numbers + i) = 100 * i;
            EXPECT(sizeof arrays, sizeof pointers);
            memcpy(&arrays, pointers, sizeof arrays);
            OK(symgrad_load(&model, "symgrad.weights"));
            OK(symgrad_run(model, &arrays));
            for (int i = 0; i < COUNT; i++) {
                OK(symgrad_get(model, symgrad_parameters[i].name, &weight, sizeof weight));
                printf("%s|%s|", symgrad_inputs[i].name, symgrad_outputs[i].name);
                printf("%d|%d|", weight, numbers[COUNT + i]);
            }
            return 0;
        }
    """
    execute = build(source, C99 if language == "c" else [CXX, "-std=c++11", *STRICT, "-x", "c++"])
    expected = "".join(f"{n}|{n}|{i}|{101 * i}|" for i, n in enumerate(HOSTILE))
    assert execute() == expected.encode().replace(b"\0", b"\xc0\x80")


def test_failures_are_statuses_and_change_nothing(write, output, build):
    write("other = sg.compile(2 * loss, updates=optim.SGD(lr=0.1).updates(loss))")
    output("export", "model.py:step", "--shape", "x=2,6", "--dtype", "rate=float32")
    good = Path("model.weights").read_bytes()
    Path("short").write_bytes(good[:-1])
    Path("long").write_bytes(good + b"\0")
    Path("flipped").write_bytes(good[:-9] + bytes([good[-9] ^ 1]) + good[-8:])
    Path("empty").touch()
    Path("folder").mkdir()
    output("export", "model.py:other", "--shape", "x=2,6", "--output", "folder")
    execute = build(
        """
        #include "model.h"

        int main(void) {
            float x[MODEL_IN_X_SIZE] = {1, 2, 3}, rate = 1, loss, bias[3];
            int64_t t[] = {0, 3};
            model_arrays arrays = {.in_x = x, .in_t = t, .in_rate = &rate};
            model_instance *model, *none;
            OK(model_load(&model, "model.weights"));
            EXPECT(model_run(model, &arrays), MODEL_NULL_ARRAY);
            arrays.out_output0 = &loss;
            puts(model_message(model_run(model, &arrays)));
            OK(model_save(model, "unchanged"));
            t[1] = 2;
            OK(model_run(model, &arrays));
            OK(model_save(model, "changed"));

            none = model;
            EXPECT(model_load(&none, "absent"), MODEL_FILE_ERROR);
            EXPECT(errno, ENOENT);
            EXPECT(none, NULL);
            EXPECT(model_load(&none, "folder"), MODEL_FILE_ERROR);
            EXPECT(errno, EISDIR);
            EXPECT(model_load(&none, "folder/model.weights"), MODEL_WRONG_WEIGHTS);
            EXPECT(model_load(&none, "empty"), MODEL_WRONG_WEIGHTS);
            EXPECT(model_load(&none, "short"), MODEL_DAMAGED_WEIGHTS);
            EXPECT(model_load(&none, "long"), MODEL_DAMAGED_WEIGHTS);
            EXPECT(model_load(&none, "flipped"), MODEL_DAMAGED_WEIGHTS);
            EXPECT(model_save(model, "absent/file"), MODEL_FILE_ERROR);
            EXPECT(model_save(model, "folder"), MODEL_FILE_ERROR);
            EXPECT(errno, EISDIR);
            EXPECT(model_get(model, "fc2_bias", bias, sizeof bias - 1), MODEL_NO_PARAMETER);
            EXPECT(model_set(model, "fc3_bias", bias, sizeof bias), MODEL_NO_PARAMETER);
            EXPECT(model_set_threads(model, 0), MODEL_BAD_THREADS);
            EXPECT(model_set_threads(model, 257), MODEL_BAD_THREADS);
            puts(model_message(MODEL_WRONG_WEIGHTS));
            puts(model_message(1000));
            puts(model_message(-1000));
            model_free(none);
            return 0;
        }
        """,
        libraries=["-lm"],
    )
    assert execute().decode().splitlines() == [
        "a label is out of range for length 3, or is not whole; labels count from 0, so pass one "
        "that marks what to skip, such as -100, as ignore_index, "
        "in softmax_cross_entropy at model.py:8",
        "the file does not hold the weights of this model",
        *["not a status of this model"] * 2,
    ]
    assert Path("unchanged").read_bytes() == good != Path("changed").read_bytes()
    assert not [*Path().glob("*draft*")]


def test_an_output_that_overlaps_another_array_is_refused(write, output, build):
    write("""
        a, b = (sym.Variable(name, (2,), "float32") for name in "ab")
        empty = sym.Variable("empty", (0,), "float32")
        results = [a[::-1] + b + sym.sum(empty), a * b, empty + 1]
    """)
    output("export", "model.py:results")
    execute = build("""
        #include "model.h"

        static float m[8] = {0, 0, 2, 3};
        static model_instance *model;

        static int run(int first, int second) {
            model_arrays arrays = {.in_a = m + 2, .in_b = m + 2, .in_empty = m + 1,
                .out_output0 = m + first, .out_output1 = m + second, .out_output2 = m + 3};
            return model_run(model, &arrays);
        }

        int main(void) {
            OK(model_load(&model, "model.weights"));
            for (int at = 1; at <= 3; at++) EXPECT(run(at, 6), MODEL_OVERLAP);
            for (int at = 2; at <= 6; at++) EXPECT(run(5, at), MODEL_OVERLAP);
            OK(run(0, 4));
            WRITE(m);
            return 0;
        }
    """)
    assert np.frombuffer(execute(), "float32").tolist() == [5, 5, 2, 3, 4, 9, 0, 0]


def test_models_and_instances_share_a_program(write, output, build):
    write("""
        total = sym.Variable("total", (), "int64", init=10)
        count = sg.compile([], updates={total: total + 1})
        ranked = sym.sort(sym.Variable("v", (3,), "float32") * sym.constant([1.0, -1.0, 3.0]))
    """)
    output("export", "model.py:count", "--name", "count")
    for name in ("first", "second"):
        output("export", "model.py:ranked", "--name", name)
    execute = build("""
        #include "count.h"
        #include "first.h"
        #include "second.h"

        int main(void) {
            char file[1000];
            size_t bytes = fread(file, 1, sizeof file, fopen("count.weights", "rb"));
            float v[] = {5, 6, 1}, once[3], twice[3];
            int64_t totals[2];
            count_instance *a, *b;
            first_instance *first;
            second_instance *second;
            OK(count_load(&a, "count.weights"));
            OK(count_load_memory(&b, file, bytes));
            OK(first_load(&first, "first.weights"));
            OK(second_load(&second, "second.weights"));
            for (int i = 0; i < 4; i++) OK(count_run(i ? a : b, &(count_arrays){NULL}));
            OK(count_get(a, "total", &totals[0], 8));
            OK(count_get(b, "total", &totals[1], 8));
            OK(first_run(first, &(first_arrays){v, once}));
            OK(second_run(second, &(second_arrays){once, twice}));
            printf("%d %d %g %g %g", (int)totals[0], (int)totals[1], twice[0], twice[1], twice[2]);
            return 0;
        }
    """)
    assert execute() == b"13 11 -6 -3 15"


def test_trained_weights_go_into_another_export(output):
    trained = {
        name: np.full(shape, 0.5, "float32")
        for name, shape in {"fc1_weight": (8, 6), "fc1_bias": (8,), "fc2_bias": (3,)}.items()
    }
    safetensors.numpy.save_file(trained, "trained")
    output("export", "model.py:hidden", "--dim", "batch=1", "--weights", "trained")
    exported = safetensors.numpy.load_file("model.weights")
    assert {name: value.tolist() for name, value in exported.items()} == {
        name: trained[name].tolist() for name in ("fc1_weight", "fc1_bias")
    }


def test_weights_may_lack_only_what_can_start_afresh(write, output, error):
    write(NOISY_STEP)
    output("export", "model.py:cost", "--dim", "batch=2")
    weights = safetensors.numpy.load_file("model.weights")
    kept = {name: value for name, value in weights.items() if "stream" not in name}
    assert len(kept) == len(weights) - 1
    command = "export", "model.py:train", "--dim", "batch=2", "--weights", "some"
    safetensors.numpy.save_file(kept, "some")
    output(*command)
    del kept["norm_moving_var"]
    safetensors.numpy.save_file(kept, "some")
    assert "'some' lacks norm_moving_var" in error(*command)


def test_the_weights_that_are_read_are_not_lost(output, error):
    output("export", "model.py:loss", "--dim", "batch=1")
    before, options = Path("model.weights").read_bytes(), ["--weights", "./model.weights"]
    assert "another --name" in error("export", "model.py:hidden", "--dim", "batch=1", *options)
    output("export", "model.py:loss", "--dim", "batch=1", *options)
    assert Path("model.weights").read_bytes() == before


def test_an_object_for_arm_needs_no_tools(output, monkeypatch):
    monkeypatch.setenv("PATH", "")
    options = "--dim", "batch=4", "--triple", "aarch64-linux-gnu", "--cpu", "cortex-a72"
    assert "cortex-a72" in output("export", "model.py:step", *options, "--output", "new/folder")
    code = Path("new/folder/model.o").read_bytes()
    relocatable, aarch64 = 1, 183
    assert code[:4] == b"\x7fELF"
    assert np.frombuffer(code[16:20], "<u2").tolist() == [relocatable, aarch64]


@pytest.mark.parametrize(
    ("cpu", "triple", "vector_bits", "converts_float16"),
    [
        ("skylake-avx512", "x86_64-linux-gnu", 512, True),
        pytest.param("x86-64-v3", "x86_64-pc-linux-musl", 256, True, marks=pytest.mark.exhaustive),
        pytest.param("sandybridge", "x86_64-linux-gnu", 128, False, marks=pytest.mark.exhaustive),
        pytest.param(None, "aarch64-linux-gnu", 128, True, marks=pytest.mark.exhaustive),
    ],
)
def test_a_named_processor_gets_its_own_schedules(cpu, triple, vector_bits, converts_float16):
    machine = machine_for(cpu, triple)
    assert (machine.vector_bits, machine.converts_float16) == (vector_bits, converts_float16)


@pytest.mark.parametrize(
    ("source", "options", "message"),
    [
        ("loss", "", "an export needs every shape: fill in --dim batch=?"),
        ("loss", "", "or leave a length open, as in --open batch=1..64"),
        ("loss", "--open batch=32", "give the least size and the greatest"),
        ("loss", "--open batch=5..2", "give the least size and the greatest"),
        ("loss", "--open rows=1..2", "no input has an open length 'rows'"),
        ("layer", "--open n=2..9", "an open length shapes the parameter 'layer_weight'"),
        ("pairs", "--open n=3..3", "the graph takes no size in these ranges: at n=3"),
        ("loss", "--name 2x", "'2x' cannot start a C identifier"),
        ("loss", "--name ../x", "cannot start a C identifier"),
        ("loss", "--cpu pentium-9", "LLVM knows no 64-bit processor 'pentium-9'"),
        ("loss", "--cpu=-h", "LLVM knows no 64-bit processor '-h'"),
        ("loss", "--triple riscv64-linux-gnu", "Linux on x86-64 or AArch64"),
        ("loss", "--dim batch=1 --weights model.py", "not a safetensors file"),
        ("loss", "--dim batch=1 --weights few", "'few' lacks fc1_weight, fc2_weight, fc2_bias"),
        ("w", "--weights few", "'fc1_bias' has shape (1,), but must have shape (2,)"),
        ("w", "--shape fc1_bias=3", "'fc1_bias' does not fit float32[3]"),
        ("w", "--output model.py", "cannot write 'model.py/model.o'"),
        ("shared", "", "an all-reduce cannot be exported"),
        ("reserved", "", "be called '__metadata__'"),
    ],
)
def test_what_cannot_be_exported_is_explained(source, options, message, write, error):
    write("""
        import numpy as np
        from symgrad.ir.ops.collectives import all_reduce
        w = sym.Variable("fc1_bias", init=np.ones(2, "float32"))
        shared = sg.symbol.apply(all_reduce, (w,), {})
        v = sym.Variable("v", (1, "n"), "float32")
        layer, pairs = sym.dense(v, units=2, name="layer"), sym.reshape(v, (-1, 2))
        reserved = -sym.Variable("__metadata__", init=1.0)
    """)
    safetensors.numpy.save_file({"fc1_bias": np.ones(1)}, "few")
    assert message in error("export", f"model.py:{source}", *options.split())
    assert sorted(os.listdir()) == ["few", "model.py"]


def test_no_file_is_replaced_unless_all_can_be(error):
    Path("model.o").write_text("old")
    Path("model.weights").mkdir()
    assert "it is a folder" in error("export", "model.py:x", "--dim", "batch=1")
    assert Path("model.o").read_text() == "old"
    assert sorted(os.listdir()) == ["model.o", "model.py", "model.weights"]


def test_the_program_in_the_docs_trains(output, build):
    page = (Path(__file__).parents[2] / "docs/export.md").read_text(encoding="utf-8")
    model, program, served = re.findall(r"```(?:python|c)\n(.*?)```", page, re.DOTALL)
    Path("model.py").write_text(model)
    output("export", "model.py:step", "--dim", "batch=32")
    batch = [np.random.default_rng(0).random((32, 784), "float32"), np.arange(32) % 10]
    first, *_, last = map(float, build(program, libraries=["-lm"])(arrays=batch * 20).split())
    assert last < first and Path("trained.weights").exists()
    output("export", "model.py:logits", "--open", "batch=1..64", "--weights", "trained.weights")
    assert build(served, libraries=["-lm"])(arrays=[batch[0][:5]]) == b"5 rows of 10\n"


def test_workers_start_only_when_asked_for_and_again_after_a_fork(write, output, build):
    write("doubled = x + x")
    output("export", "model.py:doubled", "--dim", "batch=200000")
    execute = build("""
        #include <sys/stat.h>
        #include <sys/wait.h>
        #include <unistd.h>
        #include "model.h"

        static float x[MODEL_IN_X_SIZE], y[MODEL_IN_X_SIZE];

        static int threads_after_run(model_instance *model, float value) {
            struct stat tasks;
            for (int i = 0; i < MODEL_IN_X_SIZE; i++) x[i] = value;
            OK(model_run(model, &(model_arrays){x, y}));
            for (int i = 0; i < MODEL_IN_X_SIZE; i++) EXPECT(y[i], 2 * value);
            OK(stat("/proc/self/task", &tasks));
            return tasks.st_nlink - 2;
        }

        int main(void) {
            model_instance *model;
            int ending;
            OK(model_load(&model, "model.weights"));
            EXPECT(threads_after_run(model, 1), 1);
            OK(model_set_threads(model, 3));
            EXPECT(threads_after_run(model, 2), 3);
            if (fork() == 0) return threads_after_run(model, 3);
            wait(&ending);
            printf("%d", WEXITSTATUS(ending));
            return 0;
        }
    """)
    assert execute() == b"3"


TAPES = """
    #include <sys/resource.h>
    #include "model.h"

    int main(void) {
        static double x[MODEL_IN_X_SIZE], total[MODEL_OUT_TOTAL_SIZE];
        int64_t count = INT64_MAX;
        struct rlimit limit = {64 << 20, 64 << 20};
        model_arrays arrays = {.in_count = &count, .in_x = x, .out_total = total};
        model_instance *model;
        OK(model_load(&model, "model.weights"));
        OK(setrlimit(RLIMIT_AS, &limit));
        READ(x);
        EXPECT(model_run(model, &arrays), MODEL_NO_MEMORY);
        count = 100;
        OK(model_run(model, &arrays));
        WRITE(total);
        model_free(model);
        return 0;
    }
"""


def test_tapes_grow_in_c_until_memory_runs_out(build):
    types = {"count": ((), "int64"), "x": ((50,), "float64")}
    variables = [sg.sym.Variable(name, *declared) for name, declared in types.items()]
    arguments = sg.compile(variables, variables)._definition.declared_step().arguments
    step = Step(arguments, (), there_and_back(*arguments)[1:2])
    served, _ = compile_variants(lambda lengths: step, {}, {}, host())
    made = export(served, {}, ["total"], [], "hash", "model", host())
    for suffix, contents in zip(("o", "h", "weights"), made, strict=True):
        Path(f"model.{suffix}").write_bytes(contents)
    x = np.random.normal(size=50)
    found = np.frombuffer(build(TAPES)(arrays=[x]))
    np.testing.assert_array_equal(found, run_on("numpy", step, [np.array(100), x])[0])


@pytest.mark.exhaustive
def test_attention_and_long_sorts_use_the_threads_of_an_export(write, output, build):
    write("""
        x = sym.Variable("x", ("n", 256), "float32")
        y = sym.sort(sg.grad(sym.sum(sym.attention(x, x, x, causal=True)), x), None, name="y")
    """)
    output("export", "model.py:y", "--open", "n=520..700")
    execute = build(
        """
        #include "model.h"

        int main(void) {
            static float x[600 * 256], y[600 * 256];
            model_lengths lengths = {600};
            model_instance *model;
            OK(model_load(&model, "model.weights"));
            OK(model_set_threads(model, 3));
            READ(x);
            OK(model_run(model, &(model_arrays){x, y}, &lengths));
            WRITE(y);
            return 0;
        }
        """,
        libraries=[] if host().has("fma") else ["-lm"],
    )
    array, x = np.random.randn(600, 256).astype("float32") / 4, sym.Variable("x")
    gradient = sg.grad(sym.sum(sym.attention(x, x, x, causal=True)), x)
    wanted = np.sort(sg.compile(gradient, [x], target="numpy")(array), None)
    np.testing.assert_allclose(np.frombuffer(execute(arrays=[array]), "float32"), wanted, atol=1e-4)


@pytest.mark.exhaustive
def test_factorisations_use_the_threads_of_an_export(write, output, build):
    write("""
        a = sym.Variable("a", ("n", "n"), "float64")
        y = sym.solve(a, sym.cholesky(a), name="y")
    """)
    output("export", "model.py:y", "--open", "n=400..500")
    execute = build(
        """
        #include "model.h"

        int main(void) {
            static double a[450 * 450], y[450 * 450];
            model_lengths lengths = {450};
            model_instance *model;
            OK(model_load(&model, "model.weights"));
            OK(model_set_threads(model, 3));
            READ(a);
            OK(model_run(model, &(model_arrays){a, y}, &lengths));
            WRITE(y);
            return 0;
        }
        """,
        libraries=[] if host().has("fma") else ["-lm"],
    )
    a = np.cov(np.random.default_rng(0).normal(size=(450, 900)))
    got = np.frombuffer(execute(arrays=[a])).reshape(a.shape)
    np.testing.assert_allclose(got, np.linalg.solve(a, np.linalg.cholesky(a)), atol=1e-11)


@pytest.mark.exhaustive
def test_spectra_need_no_lapack_in_an_export(write, output, build):
    write("""
        a = sym.Variable("a", (9, 4), "float64")
        y = sym.matmul(sym.pinv(a), sym.eigh(a @ a.T + sym.eye(9, dtype="float64"))[0], name="y")
    """)
    output("export", "model.py:y")
    execute = build(
        """
        #include "model.h"

        int main(void) {
            static double a[9 * 4], y[4];
            model_instance *model;
            OK(model_load(&model, "model.weights"));
            READ(a);
            OK(model_run(model, &(model_arrays){a, y}));
            WRITE(y);
            return 0;
        }
        """,
        libraries=[] if host().has("fma") else ["-lm"],
    )
    a = np.random.default_rng(0).normal(size=(9, 4))
    expected = np.linalg.pinv(a) @ np.linalg.eigvalsh(a @ a.T + np.eye(9))
    np.testing.assert_allclose(np.frombuffer(execute(arrays=[a])), expected)
