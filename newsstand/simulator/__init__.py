"""A seeded news simulator for demos, tests and benchmarks. See docs/simulator.md."""

from newsstand.simulator.config import NewsroomConfig
from newsstand.simulator.newsroom import Newsroom
from newsstand.simulator.traffic import Page, SimulatedVisit, TrafficSimulator

__all__ = ["Newsroom", "NewsroomConfig", "Page", "SimulatedVisit", "TrafficSimulator"]
