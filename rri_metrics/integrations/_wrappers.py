"""Find out from an environment's wrappers where the true return of its episodes is.

The wrappers of Gymnasium and Stable-Baselines3 are known by name, because a worker process tells
no more than that, and so that neither library needs the other.
"""

import re
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

import gymnasium as gym

_REPORTERS = {"Monitor", "VecMonitor", "RecordEpisodeStatistics"}
# The names of wrappers that change rewards, be they Gymnasium's or plain `Wrapper`s of the user's.
_CHANGE = "(Scal|Rescal|Clip|Norm|Shap|Transform|Sign|Modif)"
_CHANGER = re.compile(f"^(Vector)?RewardWrapper$|{_CHANGE}.*Reward|Rewards?{_CHANGE}|Bonus|Penalty")
_LIVES = "EpisodicLifeEnv"


class Layer(NamedTuple):
    """One wrapper."""

    name: str
    reports: bool = False  # each episode's return and length, in `info`
    changes_rewards: bool = False
    ends_lives: bool = False  # as if they were episodes, which changes the returns too


def layer_of(wrapper: object) -> Layer:
    layer = _layer_of_class(type(wrapper))
    if vars(wrapper).get("terminal_on_life_loss"):  # Gymnasium's `AtariPreprocessing`
        return layer._replace(ends_lives=True)
    return layer


def _layer_of_class(wrapper: type) -> Layer:
    names = {base.__name__ for base in wrapper.__mro__}
    # Other libraries use these names for other reports.
    theirs = (x for x in wrapper.__mro__ if x.__module__.startswith(("gymnasium.", "stable_base")))
    reports = any(base.__name__ in _REPORTERS for base in theirs)
    changes = any(map(_CHANGER.search, names)) or callable(getattr(wrapper, "reward", None))
    return Layer(wrapper.__name__, reports, changes, _LIVES in names)


def wrappers_of(env: object) -> Iterator[object]:
    while isinstance(env, gym.Wrapper):
        yield env
        env = env.env


def layers_of(env: object) -> list[Layer]:
    """The wrappers of an environment in this process, from the outside in."""
    return [layer_of(wrapper) for wrapper in wrappers_of(env)]


def layers_in_workers(call: Callable[..., Sequence[object]]) -> list[list[Layer]]:
    """Likewise for each environment that `call(method, *arguments)` reaches."""
    known: dict[str, set[Layer]] = {}
    for wrapper in _subclasses(gym.Wrapper):
        known.setdefault(wrapper.__name__, set()).add(_layer_of_class(wrapper))
    lives = all(call("has_wrapper_attr", "terminal_on_life_loss")) and any(
        call("get_wrapper_attr", "terminal_on_life_loss")
    )

    def layer(name: str, has_reward_method: bool) -> Layer:
        if name == "AtariPreprocessing":
            return Layer(name, ends_lives=lives)
        if len(known.get(name, ())) == 1:
            return next(iter(known[name]))
        # A class that only the worker has may be the `RewardWrapper` that has this method.
        changes = has_reward_method or bool(_CHANGER.search(name))
        return Layer(name, name in _REPORTERS, changes and name not in _REPORTERS, name == _LIVES)

    # An environment prints as `<Outer<Inner<Env<id>>>>` or `<Outer<Inner<Env instance>>>`.
    chains = (re.findall(r"<(\w+)(?=<\w+[< ])", str(text)) for text in call("__str__"))
    return [
        [layer(name, bool(has_method)) for name in names]
        for names, has_method in zip(chains, call("has_wrapper_attr", "reward"), strict=True)
    ]


def _subclasses(base: type[object]) -> Iterator[type[object]]:
    for subclass in base.__subclasses__():
        yield subclass
        yield from _subclasses(subclass)


class Reporting(NamedTuple):
    """What lies between the true episodes and the steps that we see."""

    reporter: str | None = None
    changer: str | None = None  # a wrapper outside the reporter that changes the returns
    has_lives: bool = False


def reporting_of(layers: Sequence[Layer], remedy: str) -> Reporting:
    """Judge the outermost reporter of `layers`. Raises if the true return is out of reach."""
    at = next((index for index, layer in enumerate(layers) if layer.reports), None)
    changers = [(i, x.name) for i, x in enumerate(layers) if x.changes_rewards or x.ends_lives]
    if not changers:
        return Reporting(None if at is None else layers[at].name)
    position, changer = changers[-1]
    if at is None or position > at:
        where = "nothing reports them" if at is None else f"it lies inside `{layers[at].name}`"
        raise ValueError(
            f"Expected the true returns, but `{changer}` changes them and {where}. {remedy}, or "
            'pass `rewards="as_given"` to count what it gives.'
        )
    return Reporting(layers[at].name, changer, any(layer.ends_lives for layer in layers))
