"""The parts of resuming that need no TensorFlow."""

import ast
import collections
import textwrap

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tfjobs_worker.resume.clocks import find_timing
from tfjobs_worker.resume.liveness import variables_of
from tfjobs_worker.resume.state.attributes import native_base
from tfjobs_worker.resume.state.verification import Digester

NAMES = st.sampled_from("abc")
VALUES = st.one_of(
    st.just("i + 1"),
    st.builds("{} * 3 + 1".format, NAMES),
    st.builds("sum({0} + {1} for {0} in range(2))".format, NAMES, NAMES),
    st.builds("(lambda {}: {})(1)".format, NAMES, NAMES),
)
SIMPLE = st.one_of(
    st.builds("{} = {}".format, NAMES, VALUES),
    st.builds("{} += {}".format, NAMES, VALUES),
    st.builds("seen.append({})".format, VALUES),
    st.sampled_from(["if i == 1: continue", "if i == 2: break", "1 // (i - 2)"]),
)


def compound(blocks):
    body = st.lists(blocks, min_size=1, max_size=3).map(
        lambda s: textwrap.indent("\n".join(s), " ")
    )
    return st.one_of(
        st.builds("if i % 2:\n{}\nelse:\n{}".format, body, body),
        st.builds("for {} in range(i % 2):\n{}".format, NAMES, body),
        st.builds("try:\n{}\nexcept ZeroDivisionError:\n{}".format, body, body),
        st.builds("try:\n{}\nfinally:\n seen.append({})".format, body, NAMES),
    )


@settings(max_examples=150)
@given(st.lists(st.recursive(SIMPLE, compound, max_leaves=6), min_size=1, max_size=4), VALUES)
def test_a_variable_that_is_not_handed_on_is_never_missed(body, afterwards):
    loop = "for i in rounds():\n" + textwrap.indent("\n".join(body), " ")
    guarded = f"try:\n{textwrap.indent(loop, ' ')}\nexcept ZeroDivisionError:\n seen.append(b)"
    module = ast.parse(f"{guarded}\nseen.append({afterwards})")
    found = variables_of(module.body[0].body[0], module)

    def run(*, forgetting):
        scope = {"a": 1, "b": 2, "c": 3, "seen": []}

        def rounds():
            for index in range(4):
                yield index
                kept = found.between_rounds if index < 3 else found.afterwards
                scope.update(dict.fromkeys(found.assigned - kept if forgetting else (), -99))

        scope["rounds"] = rounds
        exec(compile(module, "loop", "exec"), scope)
        return scope["seen"]

    assert run(forgetting=True) == run(forgetting=False)


def test_what_each_round_makes_afresh_is_not_handed_on():
    module = ast.parse(
        "for i in rounds(3):\n"
        "    with Tape() as tape: loss = model(x)\n"
        "    if loss < best: best, when = loss, i\n"
        "print(loss, when)"
    )
    found = variables_of(module.body[0], module)
    assert (found.between_rounds, found.afterwards) == ({"best", "when"}, {"loss", "when"})
    assert {name for name, *_ in found.read} == {"Tape", "model", "x", "best", "when"}


@pytest.mark.parametrize(
    ("code", "is_only_shown"),
    [
        ("name = time.strftime('%H') + f'{time.time()}'; log(name=name)", None),
        ("log(steps=clock.time(3) - 1)", None),
        ("t = time.time(); print(f'{time.time() - t:.1f}')", True),
        ("t = perf_counter(); took = perf_counter() - t; logger.info('%s', took)", True),
        ("self.t = time.time(); logs['s'] = time.time() - self.t", False),
        ("end = time.monotonic() + 9\nif time.monotonic() > end: stop()", False),
        ("t = datetime.now(); s = (datetime.now() - t).seconds; log(s=s)", False),
    ],
)
def test_elapsed_time_is_found_and_told_from_time_that_is_only_shown(code, is_only_shown):
    timing = find_timing([("train.py", ast.parse(code))])
    assert (timing and timing.is_only_shown) is is_only_shown


class Slotted:
    __slots__ = ("__weakref__", "n")


class Tally(collections.OrderedDict):
    pass


@pytest.mark.parametrize(
    ("cls", "base"),
    [(Slotted, object), (collections.UserList, object), (Tally, collections.OrderedDict)],
)
def test_state_in_c_is_told_from_attributes(cls, base):
    assert native_base(cls) is base


@pytest.mark.parametrize(
    "spoil",
    [
        lambda tally: tally.move_to_end("a"),
        lambda tally: tally["a"].append(0),
        lambda tally: setattr(tally["b"], "n", 1.0),
        lambda tally: next(tally["c"]),
        lambda tally: setattr(tally, "total", 0),
    ],
)
def test_the_second_opinion_sees_what_a_faulty_restore_could_leave(spoil):
    def digests(change):
        tally = Tally(a=[], b=Slotted(), c=iter("xy"))
        tally["b"].n = 1
        change(tally)
        return Digester([tally], (), lambda _: False).digests({}, ())

    assert digests(lambda _: None) == digests(lambda _: None) != digests(spoil)
