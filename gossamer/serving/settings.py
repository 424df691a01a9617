"""What every model's settings have in common."""

from abc import ABC, abstractmethod
from dataclasses import MISSING, dataclass, fields, replace
from typing import Any, ClassVar, Self

from gossamer.data import DataLike
from gossamer.errors import require_choice
from gossamer.stored import Stored


@dataclass(frozen=True, repr=False)
class Settings(Stored, ABC):
    """What users choose of a model. It never changes: `fit` returns a separate object."""

    name: ClassVar[str]
    """What saved files and the command line call the model."""

    @abstractmethod
    def fit(self, data: DataLike, seed: int = 0) -> Any:
        """Return the `Fit` to some data."""

    def get_params(self, deep: bool = True) -> dict[str, Any]:
        """Return the settings by name, as in scikit-learn: those of a member as `member__name`."""
        own = {field.name: getattr(self, field.name) for field in fields(self)}
        members = {name: one for name, one in own.items() if deep and isinstance(one, Settings)}
        return own | {
            f"{member}__{name}": value
            for member, settings in members.items()
            for name, value in settings.get_params().items()
        }

    def set_params(self, **changes: Any) -> Self:
        """Return a copy with some of the settings of `get_params` changed."""
        own: dict[str, Any] = {}
        for key, value in changes.items():
            name, _, inner = key.partition("__")
            require_choice(f"A setting of {type(self).__name__}", name, self.get_params(deep=False))
            member = own.get(name, getattr(self, name))
            own[name] = member.set_params(**{inner: value}) if inner else value
        return replace(self, **own)

    def __sklearn_clone__(self) -> Self:
        return replace(self)

    def __repr__(self) -> str:
        """Write the call that makes these settings, without its defaults."""
        changed = []
        for field in fields(self):
            default = (
                field.default_factory() if field.default_factory is not MISSING else field.default
            )
            if (value := getattr(self, field.name)) != default:
                changed.append(f"{field.name}={value!r}")
        return f"{type(self).__name__}({', '.join(changed)})"
