import networkx as nx
import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from meanprocess import InputError, MeanprocessWarning, check_graph
from meanprocess.causal.graphs import as_graph
from meanprocess.causal.graphs._identify import identify
from meanprocess.causal.studies import Specification

DAGITTY = """dag {
bb="-0.5,-0.5,0.5,0.5"
"blood sugar" [pos="0.1,-0.2"]
h [latent,pos="-0.3,0.4"]
t [outcome,pos="1.4,1.6"]
x [exposure,pos="-2.2,1.6"]
"blood sugar" -> y
h -> { x "blood sugar" }
x -> y [pos="0.2,0.3"]
y -> t
}"""


def roles_in(graph, first, second="yt", mediators=("y",)):
    return identify(as_graph(graph), Specification(("x",), "t", mediators), list(first), list(second))


@pytest.mark.parametrize(
    "text",
    [
        "z -> x -> y; z -> y",
        "dag { y <- x <- z z -> y }",
        'strict digraph "G" { rankdir=LR; node [shape=box]; subgraph cluster_a { label="a -> b"; z -> {x y} } x->y }',
        "digraph { // t -> x\n z:n -> x /* y -> z */ \n z -> y [label=<<b>b</b>>]; y -> x [dir=back] }",
    ],
)
def test_every_spelling_gives_the_same_edges(text):
    assert set(as_graph(text).dag.edges) == {("z", "x"), ("z", "y"), ("x", "y")}


@pytest.mark.parametrize(
    ("graph", "message"),
    [
        ("x -> y -> t -> x", "cycle t -> x -> y -> t"),
        ("dag { x -- y }", "no direction"),
        ("graph { x -- y }", "not a directed"),
        ("digraph { x -> y", "line 1"),
        ("dag {\n x => y }", "line 2"),
        ("dag { x -> }", "name should come"),
        ("graph.dot", "pathlib.Path"),
        (nx.Graph([("x", "y")]), "DiGraph"),
    ],
)
def test_unreadable_graphs_are_refused(graph, message):
    with pytest.raises(InputError, match=message):
        as_graph(graph)


def test_dagittys_latent_nodes_are_never_adjusted_for():
    assert roles_in(DAGITTY, ["x", "y", "h", "blood sugar"]).adjust == ("blood sugar",)
    with pytest.raises(InputError, match=r"not identified.*blood sugar"):
        roles_in(DAGITTY, ["x", "y", "h"])


def test_a_front_door_may_need_two_variables():
    graph = nx.DiGraph([("x", "a"), ("x", "b"), ("a", "y"), ("b", "y"), ("h", "x"), ("h", "y"), ("y", "t")])
    assert roles_in(graph, "xaby").frontdoor == ("a", "b")
    graph.nodes["b"]["latent"] = True
    with pytest.raises(InputError, match="not identified"):
        roles_in(graph, "xaby")


def test_a_path_around_the_mediators_is_named():
    with pytest.raises(InputError, match="x -> m2 -> t goes around"):
        roles_in("x -> m1 -> t; x -> m2 -> t", ["x", "m1", "m2"], ["m1", "t"], mediators=("m1",))


def test_a_collider_is_left_alone():
    assert roles_in("x <-> c; c <-> y; x -> y -> t", "xcy").adjust == ()


def test_a_confounder_of_the_outcome_must_be_in_both_studies():
    assert roles_in("z -> {y t}; x -> y -> t", "xyz", "ytz").shared == ("z",)
    with pytest.raises(InputError, match="confounded in the second study"):
        roles_in("z -> {y t}; x -> y -> t", "xyz", "yt")


@settings(max_examples=150)
@given(st.integers(0, 10**6))
def test_whatever_is_identified_gives_the_true_effect_in_a_linear_model(seed):
    rng, nodes = np.random.default_rng(seed), ["a", "h", "x", "b", "c", "y", "d", "t"]
    slopes = np.triu(rng.normal(size=(8, 8)) * (rng.random((8, 8)) < 0.25), 1)
    slopes[2, 3], slopes[3, 5], slopes[5, 7] = 1, 1, 1
    graph = nx.from_pandas_adjacency(pd.DataFrame(slopes, nodes, nodes), nx.DiGraph)
    total = pd.DataFrame(np.linalg.inv(np.eye(8) - slopes), nodes, nodes)
    covariance = total.T @ total

    def slope(effect, cause, *others):
        inputs = [cause, *others]
        return np.linalg.solve(covariance.loc[inputs, inputs], covariance.loc[inputs, effect])[0]

    try:
        roles = roles_in(graph, "axbcyd", "aydt")
    except InputError as error:
        assert "not identified" in str(error)
        return
    door = set(roles.frontdoor)
    through_door = sum(slope(node, "x") * slope("y", node, "x", *door - {node}) for node in door)
    on_mediator = through_door if door else slope("y", "x", *roles.adjust)
    assert on_mediator * slope("t", "y", *roles.shared) == pytest.approx(total.loc["x", "t"])


def test_a_graph_gives_the_fit_of_its_adjustment(confounded, fuse):
    studies = confounded(rows=40)
    assert fuse(*studies, graph="z -> {x y}; x -> y -> t").contrast(1, 0) == fuse(*studies, adjust="z").contrast(1, 0)


def test_check_graph_finds_a_missing_bent_edge_and_spares_the_true_graph():
    a, b, c, d = np.random.default_rng(0).normal(size=(4, 400))
    data = pd.DataFrame({"a": a, "b": a + b, "c": a + b + np.cos(2 * a) + c, "d": d})
    table = check_graph("a -> b -> c; d", data, n_jobs=1)
    assert table[table["rejected"]][["x", "y", "given"]].to_numpy().tolist() == [["a", "c", "b"]]
    assert table["pvalue"][0] == pytest.approx(4 * table["raw_pvalue"][0])
    assert not check_graph("a -> b -> c; a -> c; d", data, n_jobs=1)["rejected"].any()
    assert check_graph("a -> b", data).empty


def test_graphs_that_the_data_cannot_tell_apart_keep_their_weights_and_both_answers(confounded, fuse):
    graphs = ["z -> {x y}; x -> y -> t", "x -> {z y}; z -> y -> t"]
    model = fuse(*confounded(), graph=graphs, graph_weights=[4, 1])
    effect = model.contrast(1, 0)
    assert model.graphs_["weight"].tolist() == pytest.approx([0.8, 0.2])
    assert [part.mean for part in effect.parts] == pytest.approx([2, 4], abs=0.5)
    assert all(effect.interval(0.9)[0] < part.mean < effect.interval(0.9)[1] for part in effect.parts)
    step, (_, covariance) = np.array([1, -1]), model.predict([1, 0], return_cov=True)
    assert step @ covariance @ step == pytest.approx(effect.std**2)
    assert "Graph 2, weight 0.20, no adjustment" in model.summary()


def test_a_refuted_graph_is_dropped_and_named(confounded, fuse):
    with pytest.warns(MeanprocessWarning, match="Dropped graph 1.*x is independent of z"):
        model = fuse(*confounded(rows=100), graph=["z -> y; x -> y -> t", "z -> {x y}; x -> y -> t"])
    assert model.graphs_["weight"].tolist() == [0, 1]
    assert model.contrast(1, 0).mean == pytest.approx(2, abs=0.4)


def test_a_graph_with_no_path_counts_as_no_effect(confounded, fuse):
    effect = fuse(*confounded(rows=40), graph=["x -> y -> t", "x <- y -> t"]).contrast(1, 0)
    assert effect.parts[1].mean == pytest.approx(0, abs=1e-9)
    assert effect.interval()[0] == pytest.approx(0, abs=1e-3)
