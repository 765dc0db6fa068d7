import pickle

from torch.utils.data import DataLoader

from rri_metrics import EvalSampler
from tests.support import raises, run_ranks

SIZES = (0, 2, 6, 7)


def batches(rank, world, built_before_the_group):
    loaders = [DataLoader(x.dataset, batch_size=2, sampler=x) for x in built_before_the_group]
    for loader in loaders:
        loader.sampler.set_epoch(3)
        assert len(loader) == len(list(loader))
    return [[batch.tolist() for batch in loader] for loader in loaders]


def test_each_item_goes_to_one_rank():
    assert run_ranks(3, batches, [EvalSampler(range(size)) for size in SIZES]) == [
        [[], [[0]], [[0, 3]], [[0, 3], [6]]],
        [[], [[1]], [[1, 4]], [[1, 4]]],
        [[], [], [[2, 5]], [[2, 5]]],
    ]


def test_without_a_group_it_gives_all_items_of_a_dataset_that_may_grow():
    sampler = pickle.loads(pickle.dumps(EvalSampler(["a", "b"])))
    sampler.dataset.append("c")
    assert (list(sampler), len(sampler)) == ([0, 1, 2], 3)


def test_a_dataset_without_a_length_is_refused():
    with raises(ValueError, "with a length, got list_iterator"):
        EvalSampler(iter([1]))
