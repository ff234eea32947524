"""Compiled loops for a maximum flow among some of a network's points."""

from typing import TypeAlias

import numpy as np

from cvxreg.support.arrays import Array
from cvxreg.support.compiled import kernel

Network: TypeAlias = tuple[Array, Array, Array, Array, Array]
"""Where each point's arcs start; and each arc's head, reverse, capacity and flow. A flow is minus its reverse's."""
FAR = 2**30
"""The distance of a point that can reach no sink."""


@kernel
def gather(network: Network, points: Array, homeward: Array, least: Array, most: Array) -> None:
    """From the leaves of a spanning tree inward, let each point pass on what it must, as far as its arc allows.

    A point can give up between `least` and `most`. On a long chain this spares `drain` a quadratic number of trips.
    """
    _, heads, reverse, capacity, flow = network
    for place in range(len(points) - 1, 0, -1):
        i = points[place]
        arc, before = homeward[i], flow[homeward[i]]
        flow[arc] = min(max(before + min(max(0.0, least[i]), most[i]), -capacity[reverse[arc]]), capacity[arc])
        amount, j, flow[reverse[arc]] = flow[arc] - before, heads[arc], -flow[arc]
        least[i], most[i], least[j], most[j] = least[i] - amount, most[i] - amount, least[j] + amount, most[j] + amount


@kernel
def drain(network: Network, points: Array, forward: bool, excess: Array, distance: Array, queue: Array) -> None:
    """Push all the excess that can reach a negative one, along the arcs or against them (Goldberg and Tarjan, 1988).

    Each round measures the distances afresh and serves the farthest points first, so excess gathers as it flows.
    """
    starts, heads, reverse, capacity, flow = network
    size, sign = len(points), 1.0 if forward else -1.0
    while True:
        found = waiting = 0
        for i in points:
            distance[i] = 0 if excess[i] < 0 else FAR
            waiting += excess[i] > 0
            if excess[i] < 0:
                queue[found] = i
                found += 1
        place = 0
        while place < found and waiting:
            i = queue[place]
            place += 1
            for arc in range(starts[i], starts[i + 1]):
                j = heads[arc]
                if distance[j] == FAR and capacity[reverse[arc] if forward else np.uint32(arc)] + sign * flow[arc] > 0:
                    distance[j], queue[found] = distance[i] + 1, j
                    found += 1
                    waiting -= excess[j] > 0
        # What was not reached is at least as far as the last point that was.
        beyond, first, last, work = FAR if waiting or not found else distance[queue[found - 1]], size, size, 0
        for place in range(found - 1, -1, -1):
            if excess[queue[place]] > 0:
                queue[last] = queue[place]
                last += 1
        if last == first:
            return
        for i in points[: size if beyond < FAR else 0]:
            distance[i] = min(distance[i], beyond)
        while first != last and work < size:
            i = queue[first]
            first = first + 1 if first < 2 * size else size
            while excess[i] > 0 and distance[i] < FAR:
                nearest = FAR
                for arc in range(starts[i], starts[i + 1]):
                    j, limit = heads[arc], capacity[np.uint32(arc) if forward else reverse[arc]]
                    room = limit - sign * flow[arc]
                    if room > 0 and distance[j] >= distance[i]:
                        nearest = min(nearest, distance[j])
                    elif room > 0:
                        amount = min(room, excess[i])
                        flow[arc] = sign * limit if amount == room else flow[arc] + sign * amount
                        flow[reverse[arc]] = -flow[arc]
                        if excess[j] <= 0 < excess[j] + amount:
                            queue[last] = j
                            last = last + 1 if last < 2 * size else size
                        excess[i], excess[j] = excess[i] - amount, excess[j] + amount
                        if not excess[i] > 0:
                            break
                if excess[i] > 0:
                    distance[i] = nearest + 1 if nearest < size else FAR
                    work += 1
        if first == last:
            return
