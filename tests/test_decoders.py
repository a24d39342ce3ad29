"""Decoders whose caches are state: buffers of fixed size, merged decoders, and constant inputs."""

from contextlib import suppress

import numpy as np
import pytest
from typer.testing import CliRunner

import tflconv
from tests.support import File, assert_close, normal, onnx_model, run_onnx
from tflconv import cli
from tflconv.runtime.process import RunError

MAIN = "serving_default"
CACHES = {"past*": "present*"}


def attention(y, x, keys, mask=""):
    scores = f"{y}_m = Add({y}_s, {mask})" if mask else f"{y}_m = Identity({y}_s)"
    return f"""{y}_t = Transpose <perm = [0, 1, 3, 2]> ({keys})
        {y}_s = MatMul({x}, {y}_t)
        {scores}
        {y}_w = Softmax({y}_m)
        {y} = MatMul({y}_w, {keys})"""


MASKED = onnx_model(
    f"""(float[1,2,new,8] x, float[1,total] attention_mask, float[1,1,new,1] place,
         float[1,2,P,8] past) => (float[1,2,new,8] y, float[1,2,Q,8] present) {{
    placed = Add(x, place)
    key = MatMul(placed, w)
    present = Concat <axis = 2> (past, key)
    hidden = Sub(attention_mask, one)
    bias = Mul(hidden, large)
    {attention("y", "x", "present", "bias")}
}}""",
    w=normal(8, 8) / 3,
    one=np.float32(1),
    large=np.float32(100),
)
ENCODER = onnx_model(
    "(float[B,2,E,8] audio) => (float[B,2,E,8] encoded) { encoded = Tanh(audio) }",
)


def merged(empty=(0, 2, 1, 8)):
    """As optimum merges the first step of an encoder-decoder with the later ones."""
    outputs = "float[B,2,T,8] {0}, float[B,2,Q,8] {0}_self, float[?,2,?,8] {0}_cross"
    return onnx_model(
        f"""(float[B,2,T,8] x, float[B,2,E,8] memory, float[B,2,P,8] past_self,
             float[B,2,E,8] past_cross, bool[1] cached)
        => (float[B,2,T,8] y, float[B,2,Q,8] present_self, float[?,2,?,8] present_cross) {{
        y, present_self, present_cross = If(cached) <
            then_branch = later () => ({outputs.format("a")}) {{
                a_key = MatMul(x, w)
                a_self = Concat <axis = 2> (past_self, a_key)
                a_cross = Identity(nothing)
                {attention("a_h", "x", "a_self")}
                {attention("a", "a_h", "past_cross")}
            }},
            else_branch = first () => ({outputs.format("b")}) {{
                b_self = MatMul(x, w)
                b_cross = MatMul(memory, w)
                {attention("b_h", "x", "b_self")}
                {attention("b", "b_h", "b_cross")}
            }}>
    }}""",
        w=normal(8, 8) / 3,
        nothing=np.zeros(empty, np.float32),
    )


def inputs_of(model, key=MAIN):
    return [x["name"] for x in model.summary["signatures"][key]["inputs"]]


def has_open_sizes(model):
    tensors = [x for graph in File(bytes(model)).tables["subgraphs"] for x in graph["tensors"]]
    return any(-1 in x["shape_signature"] for x in tensors if x["shape_signature"] is not None)


def masked_steps(counts, has_holes=True):
    """The feeds of each call, and what it should give."""
    past = np.zeros((1, 2, 0, 8), np.float32)
    for step, count in enumerate(counts):
        mask = np.ones((1, past.shape[2] + count), np.float32)
        mask[:, 1::3] = not has_holes
        feeds = {"x": normal(1, 2, count, 8, seed=step), "place": normal(1, 1, count, 1, seed=step)}
        feeds["attention_mask"] = mask
        want, past = run_onnx(MASKED, feeds | {"past": past})
        yield feeds, want


def merged_steps(source, sequences, batch=1, has_state=True):
    """For each sequence, the length of its memory and of each call."""
    past = {f"past_{k}": np.zeros((batch, 2, 0, 8), np.float32) for k in ("self", "cross")}
    for length, counts in sequences:
        for step, count in enumerate(counts):
            feeds = {"x": normal(batch, 2, count, 8, seed=step), "cached": np.array([step > 0])}
            feeds["memory"] = normal(batch, 2, length, 8, seed=len(counts))
            want, present, cross = run_onnx(source, feeds | past)
            yield feeds if has_state else feeds | past, want
            past = {"past_self": present, "past_cross": cross if cross.size else past["past_cross"]}


@pytest.mark.parametrize("context", [None, 9])
def test_calls_of_any_length_share_a_cache(load, context):
    runtime = load(tflconv.convert(MASKED, state=CACHES, context=context))
    for _ in range(2):
        for feeds, want in masked_steps([3, 1, 1, 4]):
            assert_close(runtime.call(MAIN, feeds, ["y"])["y"], want)
        runtime.call("reset", {}, [])


def test_a_step_beyond_the_context_fails_and_changes_nothing(load):
    runtime = load(
        tflconv.convert(MASKED, state=CACHES, context=4, constants={"attention_mask": 1})
    )
    [(first, _), (last, want)] = masked_steps([3, 1], has_holes=False)
    runtime.call(MAIN, first, [])
    with pytest.raises(RunError):
        runtime.call(MAIN, first, [])
    assert_close(runtime.call(MAIN, last, ["y"])["y"], want)
    with pytest.raises(RunError):
        runtime.call(MAIN, last, [])


def test_a_mask_of_the_wrong_length_fails():
    model = tflconv.convert(MASKED, state=CACHES, context=8)
    [(feeds, want)] = masked_steps([3])
    mask = feeds.pop("attention_mask")
    with pytest.raises(RunError):
        model(**feeds, attention_mask=mask[:, :2])
    assert_close(model(**feeds, attention_mask=np.pad(mask, [(0, 0), (0, 5)]))["y"], want)


def test_with_a_context_and_no_mask_every_size_is_fixed():
    sizes = {"prefill": {"new": 3}, "decode": {"new": 1}}
    model = tflconv.convert(
        MASKED, signatures=sizes, state=CACHES, context=8, constants={"attention_mask": 1}
    )
    assert not has_open_sizes(model)
    steps = masked_steps([3, 1, 3], has_holes=False)
    for key, (feeds, want) in zip(["prefill", "decode", "prefill"], steps, strict=True):
        assert_close(model.signature(key)(x=feeds["x"], place=feeds["place"])["y"], want)
    assert model.check()


@pytest.mark.parametrize(
    ("options", "message"),
    [({"dim": {"new": 1, "P": 2}}, "no state has an open size"), ({"dim": {"new": 5}}, "adds 5")],
)
def test_a_context_that_cannot_be_kept_is_refused(options, message):
    with pytest.raises(tflconv.ConversionError, match=message):
        tflconv.convert(MASKED, state=CACHES, context=4, **options)


@pytest.mark.parametrize(
    ("empty", "options"),
    [
        ((0, 2, 1, 8), {}),
        ((1, 2, 0, 8), {"dim": {"B": 1}}),
        ((0, 2, 1, 8), {"dim": {"B": 1}, "context": 6}),
        ((0, 2, 1, 8), {"dim": {"B": 1, "E": 5}, "context": 6}),
    ],
)
def test_a_merged_decoder_keeps_its_cross_attention_cache(load, empty, options):
    source, dims = merged(empty), options.get("dim", {})
    runtime = load(tflconv.convert(source, state=CACHES, **options))
    sequences = [(5, [2, 1, 1, 2]), (dims.get("E", 3), [1, 1, 1])]
    for feeds, want in merged_steps(source, sequences, dims.get("B", 2)):
        assert_close(runtime.call(MAIN, feeds, ["y"])["y"], want)


@pytest.mark.parametrize("context", [None, 6])
def test_an_encoder_and_both_branches_are_signatures_of_one_file(load, context):
    model = tflconv.convert(
        {"encode": ENCODER, "decode": merged()},
        dim={"B": 1},
        signatures={"start=decode": {}, "step=decode": {"T": 1}},
        constants={"cached": True, "start:cached": False},
        state=CACHES | {"memory": "encoded"},
        context=context,
    )
    assert inputs_of(model, "start") == inputs_of(model, "step") == ["x"]
    assert "IF" not in model.summary["ops"]
    runtime = load(model)
    for length, counts in [(5, [2, 1, 1]), (3, [1, 1])]:
        audio = normal(1, 2, length, 8)
        runtime.call("encode", {"audio": audio}, [])
        feeds = {"memory": np.tanh(audio), "past_self": audio, "past_cross": audio}
        for step, count in enumerate(counts):
            feeds |= {"x": normal(1, 2, count, 8, seed=step), "cached": np.array([step > 0])}
            want, feeds["past_self"], cross = run_onnx(merged(), feeds)
            feeds["past_cross"] = feeds["past_cross"] if step else cross
            assert_close(runtime.call("step" if step else "start", feeds, ["y"])["y"], want)
    assert model.check()


@pytest.mark.parametrize("options", [{}, {"state": CACHES}, {"state": CACHES, "context": 40}])
def test_the_check_takes_both_branches_of_a_merged_decoder(options):
    model = tflconv.convert(merged(), dim={"B": 1}, **options)
    for feeds, want in merged_steps(merged(), [(5, [2, 1])], has_state=bool(options)):
        assert_close(model(**feeds)["y"], want)
    report = model.check()
    assert report, report
    assert "cached at 1" in str(report)


def test_an_empty_output_comes_back_in_python():
    [_, (feeds, _)] = merged_steps(merged(), [(5, [1, 1])])
    feeds |= {"past_self": normal(1, 2, 3, 8), "past_cross": normal(1, 2, 5, 8)}
    got = tflconv.convert(merged())(**feeds)
    for y, want in zip(got.values(), run_onnx(merged(), feeds), strict=True):
        assert_close(y, want)


def test_a_state_that_nothing_writes_is_refused():
    with pytest.raises(tflconv.ConversionError, match="nothing would ever write 'past_cross'"):
        tflconv.convert(merged(), dim={"B": 1}, state=CACHES, constants={"cached": True})


@pytest.mark.parametrize("context", [None, 40])
def test_a_saved_merged_decoder_is_checked_against_its_source(tmp_path, context):
    source, file = tmp_path / "model.onnx", tmp_path / "model.tflite"
    source.write_bytes(merged().SerializeToString())
    model = tflconv.convert(source, file, dim={"B": 1}, state=CACHES, context=context)
    for feeds, want in merged_steps(merged(), [(5, [2, 1])]):
        assert_close(model(**feeds)["y"], want)
    result = CliRunner().invoke(cli.app, ["check", str(source), str(file)])
    assert result.exit_code == 0, result.output
    assert "cached at 1" in result.output


def test_a_later_step_before_the_first_is_an_error(load):
    runtime = load(tflconv.convert(merged(), dim={"B": 1}, state=CACHES))
    [(first, want), (later, _)] = merged_steps(merged(), [(5, [1, 1])])
    with pytest.raises(RunError, match=r"GATHER|failed to prepare"):
        runtime.call(MAIN, later, [])
    assert_close(runtime.call(MAIN, first, ["y"])["y"], want)


def test_a_cache_is_appended_to_as_it_is_stored():
    file = File(bytes(tflconv.convert(MASKED, state=CACHES)))
    ops = list(zip(file.opcodes, file.operators, strict=True))
    [joined] = (op["outputs"][0] for code, op in ops if code == "CONCATENATION")
    assert "PAD" not in file.opcodes
    assert joined in [op["inputs"][1] for code, op in ops if code == "ASSIGN_VARIABLE"]


def test_a_call_without_tokens_leaves_a_merged_decoder_alone():
    model = tflconv.convert(merged(), dim={"B": 1}, state=CACHES)
    [(first, _), (later, want)] = merged_steps(merged(), [(5, [2, 1])])
    model(**first)
    with suppress(RunError):
        model(**later | {"x": normal(1, 2, 0, 8)})
    assert_close(model(**later)["y"], want)


def test_an_encoder_of_fixed_size_fixes_the_caches_that_follow_from_it():
    model = tflconv.convert(
        {"encode": ENCODER, "decode": merged()},
        dim={"B": 1, "T": 1},
        shape={"audio": (1, 2, 5, 8)},
        state=CACHES | {"memory": "encoded"},
        context=8,
    )
    assert not has_open_sizes(model)
    audio = normal(1, 2, 5, 8)
    model.signature("encode")(audio)
    past = {"memory": np.tanh(audio), "past_self": audio, "past_cross": audio}
    for step in range(3):
        feeds = {"x": normal(1, 2, 1, 8, seed=step), "cached": np.array([step > 0])}
        want, past["past_self"], cross = run_onnx(merged(), feeds | past)
        past["past_cross"] = past["past_cross"] if step else cross
        assert_close(model.signature("decode")(**feeds)["y"], want)
    assert model.check()


def test_a_size_that_depends_on_the_data_survives_a_context():
    source = onnx_model(f"""(float[1,2,T,8] x, float[1,2,P,8] past)
        => (float[K] y, float[1,2,Q,8] present) {{
        present = Concat <axis = 2> (past, x)
        {attention("h", "x", "present")}
        is_up = Greater(h, x)
        places = NonZero(is_up)
        rows = Transpose(places)
        y = GatherND(h, rows)
    }}""")
    model, past = tflconv.convert(source, state=CACHES, context=5), normal(1, 2, 0, 8)
    for count in (2, 3):
        want, past = run_onnx(source, {"x": normal(1, 2, count, 8), "past": past})
        assert_close(model(normal(1, 2, count, 8))["y"], want)


@pytest.mark.parametrize("context", [None, 4])
def test_fused_attention_keeps_its_caches_as_state(context):
    source = onnx_model(
        """(float[1,1,32] x, int32[1,total] attention_mask, float[1,2,P,16] past_k,
            float[1,2,P,16] past_v)
        => (float[1,1,32] y, float[1,2,Q,16] present_k, float[1,2,Q,16] present_v) {
        count = ReduceSum <keepdims = 0> (attention_mask, axes)
        last = Sub(count, one)
        shape = Shape <start = 1> (attention_mask)
        wide = Squeeze(shape)
        size = Cast <to = 6> (wide)
        y, present_k, present_v = com.microsoft.GroupQueryAttention
            <num_heads = 2, kv_num_heads = 2> (x, x, x, past_k, past_v, last, size)
    }""",
        axes=np.int64([1]),
        one=np.int32(1),
    )
    model = tflconv.convert(source, state=CACHES, context=context, constants={"attention_mask": 1})
    feeds = dict.fromkeys(["past_k", "past_v"], normal(1, 2, 0, 16))
    for step in range(1, 5):
        feeds |= {"x": normal(1, 1, 32, seed=step), "attention_mask": np.ones((1, step), np.int32)}
        want, feeds["past_k"], feeds["past_v"] = run_onnx(source, feeds)
        assert_close(model(feeds["x"])["y"], want)


def test_the_check_draws_a_mask_as_long_as_the_caches():
    source = onnx_model(
        f"""(float[1,2,1,8] x, float[1,total] attention_mask, float[1,2,P,8] past)
        => (float[1,2,1,8] y, float[1,2,Q,8] present) {{
        present = Concat <axis = 2> (past, x)
        length = Shape <start = 2, end = 3> (present)
        end = Squeeze(length)
        columns = Range(zero, end, one)
        bias = Gather <axis = 1> (attention_mask, columns)
        {attention("y", "x", "present", "bias")}
    }}""",
        zero=np.int64(0),
        one=np.int64(1),
    )
    model, past = tflconv.convert(source, state=CACHES, context=8), normal(1, 2, 0, 8)
    for step in range(1, 4):
        feeds = {"x": normal(1, 2, 1, 8, seed=step), "attention_mask": normal(1, step)}
        want, past = run_onnx(source, feeds | {"past": past})
        assert_close(model(**feeds)["y"], want)
    report = model.check()
    assert report, report
