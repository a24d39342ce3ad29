"""The ops of classical machine learning, at an open batch size."""

import numpy as np
import pytest
from onnx import helper, numpy_helper

import tflconv
from tests.support import convert_and_compare, normal, onnx_model

#: Ties, a row of zeros, and a row with no positive number.
ROWS = np.float32([[0, 0, 0], [-1, -2, -3], *np.round(normal(30, 3) * 2)])
MISSING = np.where(normal(32, 3) > 0.8, np.nan, ROWS)
TRANSFORMS = ["NONE", "LOGISTIC", "SOFTMAX", "SOFTMAX_ZERO"]


def model_of(op, outputs="y", *, dtype="float", version=3, inputs="x", **attributes):
    graph = f"({dtype}[N,3] x) => ({outputs}) {{ {outputs} = ai.onnx.ml.{op}({inputs}) }}"
    model = onnx_model(graph, at=[2, 0])
    model.opset_import[1].version, model.ir_version = version, 10
    for name, value in attributes.items():
        is_array = isinstance(value, np.ndarray)
        value = numpy_helper.from_array(value) if is_array else value
        model.graph.node[0].attribute.append(helper.make_attribute(name, value))
    return model


def compare(*arguments, rows=ROWS, **attributes):
    convert_and_compare(model_of(*arguments, **attributes), inputs=[{"x": rows}, {"x": rows[-1:]}])


def numbers(count):
    return normal(count).tolist()


@pytest.mark.parametrize(
    ("op", "attributes"),
    [
        ("Scaler", {"offset": numbers(3), "scale": [1.0, 2.0, 3.0], "dtype": "int64"}),
        ("Binarizer", {"threshold": 1.0}),
        *(("Normalizer", {"norm": norm}) for norm in ("MAX", "L1", "L2")),
        (
            "Imputer",
            {"imputed_value_floats": numbers(3), "replaced_value_float": np.nan, "rows": MISSING},
        ),
        ("Imputer", {"imputed_value_int64s": [7], "replaced_value_int64": 1, "dtype": "int64"}),
        ("ArrayFeatureExtractor", {"inputs": "x, at"}),
        ("FeatureVectorizer", {"inputs": "x, x", "inputdimensions": [2, 4]}),
        ("OneHotEncoder", {"cats_int64s": [2, -1, 0]}),
        ("LabelEncoder", {"keys_floats": [1.0, np.nan], "values_int64s": [5, 6], "rows": MISSING}),
        (
            "LabelEncoder",
            {"keys_floats": [np.nan], "values_int64s": [5], "rows": MISSING, "version": 4},
        ),
        ("LabelEncoder", {"keys_int64s": [1, 0], "values_floats": [0.5, 2.0], "dtype": "int64"}),
    ],
)
def test_feature_transform(op, attributes):
    compare(op, **attributes)


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize(("scores", "labels"), [(1, [4, 9]), (3, [7, 4, 9])])
def test_linear_models(scores, labels, transform):
    line = {"coefficients": numbers(3 * scores), "intercepts": numbers(scores)}
    compare("LinearRegressor", targets=scores, post_transform=transform, **line)
    compare("LinearClassifier", "y, z", classlabels_ints=labels, post_transform=transform, **line)


@pytest.mark.parametrize("kernel", ["LINEAR", "POLY", "RBF", "SIGMOID"])
def test_support_vector_machines(kernel):
    shared = {
        "kernel_type": kernel,
        "kernel_params": [0.2, 0.5, 3.0],
        "support_vectors": numbers(15),
    }
    compare("SVMRegressor", n_supports=5, coefficients=numbers(5), rho=[0.1], **shared)
    for counts, pairs in ([2, 3], 1), ([2, 1, 2], 3):
        compare(
            "SVMClassifier",
            "y, z",
            classlabels_ints=[7, 4, 9][: len(counts)],
            coefficients=numbers(5 * (len(counts) - 1)),
            rho=numbers(pairs),
            vectors_per_class=counts,
            **shared,
        )


def forest(vote, targets, weights=numbers):
    """Three trees, of depths 3, 2 and 0, with every kind of test and one vote in each leaf."""
    tests = [f"BRANCH_{name}" for name in ("LEQ", "GT", "NEQ", "EQ", "LT", "GTE")]
    return {
        "nodes_treeids": [0] * 9 + [1] * 5 + [2],
        "nodes_nodeids": [*range(9), *range(5), 0],
        "nodes_modes": [*tests[:4], *["LEAF"] * 5, *tests[4:], *["LEAF"] * 4],
        "nodes_featureids": [0, 1, 2] * 5,
        "nodes_values": [0.0, 1.0, -1.0, 0.0, 1.0] * 3,
        "nodes_truenodeids": [1, 3, 5, 7, 0, 0, 0, 0, 0, 1, 3, 0, 0, 0, 0],
        "nodes_falsenodeids": [2, 4, 6, 8, 0, 0, 0, 0, 0, 2, 4, 0, 0, 0, 0],
        "nodes_missing_value_tracks_true": [1, 0] * 7 + [0],
        f"{vote}_treeids": [0] * 5 + [1] * 3 + [2],
        f"{vote}_nodeids": [4, 5, 6, 7, 8, 2, 3, 4, 0],
        f"{vote}_ids": [n % targets for n in range(9)],
        f"{vote}_weights": weights(9),
        "rows": MISSING,
    }


@pytest.mark.parametrize("aggregate", ["SUM", "AVERAGE", "MIN", "MAX"])
@pytest.mark.parametrize("targets", [1, 3])
def test_tree_regressor(targets, aggregate):
    options = {"aggregate_function": aggregate, "base_values": numbers(targets)}
    options["post_transform"] = "LOGISTIC" if aggregate == "SUM" else "NONE"
    compare("TreeEnsembleRegressor", n_targets=targets, **options, **forest("target", targets))


@pytest.mark.parametrize("transform", TRANSFORMS)
@pytest.mark.parametrize("has_base", [False, True])
@pytest.mark.parametrize("kind", ["margin", "probability", "classes"])
def test_tree_classifier(kind, has_base, transform):
    scores, labels = (3, [7, 4, 9]) if kind == "classes" else (1, [4, 9])
    weights = (lambda n: (abs(normal(n)) / 4).tolist()) if kind == "probability" else numbers
    options = forest("class", scores, weights) | (
        {"base_values": [0.1] * scores} if has_base else {}
    )
    compare(
        "TreeEnsembleClassifier",
        "y, z",
        classlabels_int64s=labels,
        post_transform=transform,
        **options,
    )


def test_tree_ensemble_with_sets():
    compare(
        "TreeEnsemble",
        version=5,
        rows=MISSING,
        n_targets=2,
        tree_roots=[0, 2],
        nodes_modes=np.uint8([0, 6, 6]),
        nodes_featureids=[0, 1, 2],
        nodes_splits=np.float32([0, 0, 0]),
        nodes_truenodeids=[1, 0, 3],
        nodes_trueleafs=[0, 1, 1],
        nodes_falsenodeids=[2, 1, 4],
        nodes_falseleafs=[1, 1, 1],
        membership_values=np.float32([1, -2, 0, np.nan, 2, np.nan]),
        leaf_targetids=[0, 1, 0, 1, 0],
        leaf_weights=normal(5),
    )


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"nodes_truenodeids": [0] * 15}, "cycle"),
        ({"nodes_truenodeids": [99] * 15}, "out of range"),
        ({"nodes_featureids": [3] * 15}, "out of range"),
        ({"nodes_values": [0.0]}, "differ in length"),
        ({"post_transform": "PROBIT"}, "PROBIT"),
    ],
)
def test_bad_trees_are_refused(change, cause):
    attributes = forest("target", 1) | change
    del attributes["rows"]
    with pytest.raises(tflconv.ConversionError, match=cause):
        tflconv.convert(model_of("TreeEnsembleRegressor", n_targets=1, **attributes))


@pytest.mark.parametrize("mode", ["TF", "IDF", "TFIDF"])
def test_ngram_counts(mode):
    node = f"""y = TfIdfVectorizer<mode="{mode}", min_gram_length=1, max_gram_length=3,
        max_skip_count=2, ngram_counts=[0,2,6], pool_int64s=[1,3, 1,2,2,2, 1,1,2],
        ngram_indexes=[4,0,2,1,3], weights=[0.5,2.0,3.0,4.0,5.0]>(x)"""
    tokens = np.random.default_rng(0).integers(1, 4, (3, 20))
    inputs = [{"x": tokens}, {"x": tokens[:1, :2]}]
    convert_and_compare(f"(int32[N,S] x) => (y) {{ {node} }}", inputs=inputs)
