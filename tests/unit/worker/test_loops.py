"""Finding training loops, rewriting them, and counting their iterations."""

import ast
import itertools
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfjobs.scoring.leaks import find_leak
from tfjobs_worker.protocol import MemorySample
from tfjobs_worker.resume.liveness import live_after_yields
from tfjobs_worker.resume.loops.pacing import Iterations
from tfjobs_worker.run.loop_rewriting import ProjectCompiler
from tfjobs_worker.run.training_loops import training_loops, training_names


def found_in(code):
    module = ast.parse(code)
    return bool(training_loops(module, training_names([module])))


@pytest.mark.parametrize(
    "code",
    [
        "for i in r: agent.q.train_on_batch(x, y)",
        "while agent.predict(x): pass",
        "for i in r: anything(x, training=True)",
        "for i in r: self.target_model(x)",
        "def a(): b()\ndef b():\n with tf.GradientTape(): pass\nfor i in r: a()",
        "@tf.function\ndef go(): pass\nfor i in r: go()",
        "go = tf.function(f)\nfor i in r: go()",
        "def build(): return keras.Sequential()\ng, d = build(), build()\nfor i in r: d(x)",
        "class G(keras.Model): pass\ng = G()\nfor i in r: g(x)",
        "def make():\n def step(): m.fit()\n return step\ngo = make()\nfor i in r: go()",
        "go = functools.partial(m.fit, x)\nfor i in r: go()",
        "for i in r: __import__('tfjobs_worker')._hook('keras_call')('fit', 'here', m.fit)(x)",
    ],
)
def test_a_loop_that_trains_or_predicts_is_found(code):
    assert found_in(code)


@pytest.mark.parametrize(
    "code",
    [
        "for i in r: total += f(i)",
        "for i in r: blocks.append(keras.Sequential())",
        "def source():\n for i in r: yield m.predict(x)",
        "@tf.function\ndef go():\n for i in r: model(x)",
        "@numba.njit\ndef go():\n for i in r: predict(x)",
        "class L:\n def call(self, x):\n  for b in r: x = b(x, training=True)",
    ],
)
def test_other_loops_are_left_as_they_are(code):
    assert not found_in(code)


SIMPLE = st.sampled_from(
    [
        "n += 1",
        "predict(next(source))",
        "if n % 3 == 1: n += 1; continue",
        "if n % 4 == 2: break",
        "1 // (n - 5)",
        "if n > 6: return n",
    ]
)


def compound(blocks):
    body = st.lists(blocks, min_size=1, max_size=3).map(
        lambda lines: textwrap.indent("\n".join(lines), " ")
    )
    otherwise = st.one_of(st.just(""), body.map("\nelse:\n{}".format))
    return st.one_of(
        st.builds("for i in range(n % 4):\n predict(i)\n{}{}".format, body, otherwise),
        st.builds("while (n := n + 1) % 3:\n predict(n)\n{}{}".format, body, otherwise),
        st.builds("try:\n{}\nfinally:\n predict(-n)".format, body),
    )


@settings(max_examples=100)
@given(st.recursive(SIMPLE, compound, max_leaves=6))
def test_a_rewritten_loop_does_what_it_did_and_fails_at_the_same_line(body):
    source = f"def run(n):\n for j in range(4):\n  predict(j)\n{textwrap.indent(body, '  ')}"

    def outcome(code):
        seen = []

        def predict(value):
            seen.append(value)
            1 // (200 - min(len(seen), 200))

        scope = {"predict": predict, "source": (n for n in itertools.count())}
        exec(code, scope)
        try:
            return seen, scope["run"](0), sorted(scope)
        except ZeroDivisionError as error:
            return seen, error.__traceback__.tb_next.tb_lineno

    rewritten = ProjectCompiler("nowhere").compile(source.encode(), "loop.py")
    assert "watch" in rewritten.co_consts[0].co_names
    assert outcome(rewritten) == outcome(compile(source, "loop.py", "exec"))


@given(st.integers(0, 2000), st.sampled_from([iter, list]), st.booleans(), st.booleans())
def test_batches_hand_out_each_item_once_and_know_the_count(length, kind, singly, draws_ahead):
    iterations, seen, looks = Iterations(iter(kind(range(length)))), [], []

    def between(now):
        looks.append(iterations.drawn == len(seen))
        return list(iterations.take(1)) if draws_ahead and len(looks) % 3 == 0 else []

    for item in iterations.paced([], between, singly=singly):
        seen.append(item)
    assert (seen, iterations.drawn, iterations.is_exhausted) == (list(range(length)), length, True)
    assert all(looks)
    assert len(looks) == length or not singly


def test_a_generator_needs_only_what_it_reads_after_its_yield():
    code = "def g(n):\n order = f(n)\n for i in r:\n  batch = order[i]\n  yield batch\n"
    assert live_after_yields(ast.parse(code).body[0]) == {5: {"order"}}


@pytest.mark.parametrize("together", [[90, 110] * 10, [100], [40, 50, 60, 70, 80, 90]])
def test_a_leak_is_measured_by_the_iteration_where_quick_iterations_were_sampled_together(together):
    counts = [1] * 64 + together
    samples = [
        MemorySample(done, done / 4, unit="round", is_step=True, count=count, seconds=count)
        for count, done in zip(counts, itertools.accumulate(counts), strict=True)
    ]
    leak = find_leak(samples)
    assert (leak.steps, leak.slowdown) == (sum(counts), None)
    assert leak.mib_per_step == pytest.approx(0.25, rel=0.1)
