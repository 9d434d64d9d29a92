"""Caps on spending. A request's worst cost is reserved before it is sent, so no cap can be passed."""

import math
from datetime import datetime
from zoneinfo import ZoneInfo

import msgspec

from molecule_assets.core.errors import MoleculeError
from molecule_assets.reading.discovery.answers import spent_path
from molecule_assets.recipe.asking import Caps
from molecule_assets.recipe.project import Project
from molecule_assets.store.atomic import replace_file

WRITTEN_AHEAD = 0.02  # of a day's cap, so that the file is written about 50 times a day, and not for each request


class Budget:
    """What one run has spent. Every try is a request, whatever comes of it."""

    def __init__(self, caps: Caps) -> None:
        self.most_cost = math.inf if caps.max_cost is None else caps.max_cost
        self.most_requests = math.inf if caps.max_requests is None else caps.max_requests
        self.requests = 0
        self.cost = 0.0
        self.reserved = 0.0
        self._in_flight = 0

    def has_room_for(self, worst: float, *, once_settled: bool = False) -> bool:
        """With `once_settled`, whether it could have, should the requests in flight turn out to be free."""
        in_flight = 0.0 if once_settled else self.reserved
        return self.requests < self.most_requests and self.cost + in_flight + worst <= self.most_cost

    def reserve(self, worst: float) -> None:
        self.requests += 1
        self._in_flight += 1
        self.reserved += worst

    def settle(self, worst: float, cost: float | None) -> None:
        """`cost` is None for a request that was not sent after all."""
        self._in_flight -= 1
        self.reserved = self.reserved - worst if self._in_flight else 0.0  # so that no rounding is left over
        self.requests -= cost is None
        self.cost += cost or 0.0


class Spent(msgspec.Struct, frozen=True):
    day: str
    requests: int = 0
    cost: float = 0.0


class DailyBudget(Budget):
    """What all unattended runs have spent today. The file always has at least that, so a kill forgets nothing."""

    def __init__(self, project: Project) -> None:
        super().__init__(project.recipe.ask)
        self._path = path = spent_path(project)
        self._timezone = ZoneInfo(project.recipe.schedule.timezone)
        try:
            self._written = msgspec.json.decode(path.read_bytes(), type=Spent) if path.exists() else Spent("")
        except ValueError:
            raise MoleculeError(f"{path}: cannot be read, so what was spent today is not known. Delete it.") from None
        self._day, self.requests, self.cost = self._written.day, self._written.requests, self._written.cost

    def has_room_for(self, worst: float, *, once_settled: bool = False) -> bool:
        today = datetime.now(self._timezone).date().isoformat()
        if today != self._day:
            self._day, self.requests, self.cost = today, 0, 0.0
        return super().has_room_for(worst, once_settled=once_settled)

    def reserve(self, worst: float) -> None:
        super().reserve(worst)
        cost, written = self.cost + self.reserved, self._written
        if written.day != self._day or self.requests > written.requests or cost > written.cost:
            self._write(round(_ahead(self.requests, self.most_requests)), _ahead(cost, self.most_cost))

    def close(self) -> None:
        if self._written.day == self._day and self._day:
            self._write(self.requests, self.cost + self.reserved)

    def _write(self, requests: int, cost: float) -> None:
        spent = Spent(self._day, requests, cost)
        if spent != self._written:
            replace_file(self._path.parent / ".scratch", self._path, msgspec.json.encode(spent) + b"\n")
            self._written = spent


def _ahead(amount: float, cap: float) -> float:
    return amount * (1 + WRITTEN_AHEAD) if math.isinf(cap) else min(cap, amount + cap * WRITTEN_AHEAD)
