"""A progress bar over stages of foreseen size, so that it can show the time left from the start."""

from groupmtl._support.progress import ProgressBar


class Pace:
    """`works` has each stage's size, in any unit. Without a name, nothing is shown."""

    def __init__(self, name: str | None, works: dict[str, float]) -> None:
        self._name, self._left = name, {stage: 1 + work for stage, work in works.items()}
        self._stage, self._step = "", 0.0
        self.bar = ProgressBar(
            desc=name,
            total=sum(self._left.values()) * (1 + 1e-9),  # beyond the rounding of the steps' sum
            bar_format="{l_bar}{bar}| {elapsed}, about {remaining} left",
            smoothing=0,
            miniters=0,
            disable=name is None,
        )

    def begin(self, stage: str, n_steps: int) -> None:
        """Ends the last stage. This one is expected to take so many steps."""
        self.bar.update(self._left.pop(self._stage, 0.0))
        self._stage, self._step = stage, self._left[stage] / n_steps
        self.bar.set_description_str(f"{self._name}, {stage}")

    def advance(self, n_steps: int = 1) -> None:
        """A stage that overruns slows down, and stays short of its end."""
        done = min(n_steps * self._step, self._left[self._stage] / 4)
        self._left[self._stage] -= done
        self.bar.update(done)

    def skip(self, stage: str) -> None:
        self.bar.total -= self._left.pop(stage)

    def finish(self) -> None:
        self.bar.set_description_str(self._name, refresh=False)
        self.bar.update(sum(self._left.values()))
