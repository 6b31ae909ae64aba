"""A pod's store of snapshots in the simulation: copies and flushes take time, and may be cut short."""

import itertools

from torchgang_gang.protocol import Held, Holdings
from torchgang_runtime.lease import FINISHED, Kind
from torchgang_runtime.snapshots import Share


class SimulatedStore:
    def __init__(self, pod):
        self.pod, self.world, self.port = pod, pod.world, next(pod.world.numbers)
        self.shares, self.flushed, self.stored = {}, set(), set()

    def put(self, share):
        self.shares[share.key] = share

    def tick(self, orders):
        world, chance = self.world, self.world.chance
        self.shares = {key: share for key, share in self.shares.items() if share.snapshot.name not in orders.drops}
        for copy in orders.copies:
            target = next((pod for pod in world.pods if pod.store.port == copy.port), None)
            is_reached = target and not (target.is_cut_off or self.pod.is_cut_off)
            if copy.key in self.shares and is_reached and chance.random() < 0.6:
                target.store.put(self.shares[copy.key])
        is_fenced = Kind.HOLDS.newest(world.files) > orders.token or FINISHED in world.files
        for share in filter(None, map(self.shares.get, orders.flushes)) if world.has_volume and not is_fenced else ():
            if chance.random() < world.flush_chance:
                self.flushed.add(share.key)
                world.listings.add(share.key)
                if all(Share(share.snapshot, number).key in world.listings for number in range(share.snapshot.shares)):
                    world.committed.add(share.snapshot.name)
                    self.stored.add(share.snapshot.name)
        held = []
        for snapshot, group in itertools.groupby(sorted(self.shares.values()), lambda each: each.snapshot):
            own = list(group)
            among = (tuple(each.number for each in own if each.key in keys) for keys in (orders.flushes, self.flushed))
            held.append(Held(snapshot, tuple(each.number for each in own), *among, snapshot.name in self.stored))
        problem = "a newer generation has the experiment" if is_fenced and orders.flushes else ""
        return Holdings(self.port, f"node{self.pod.index}", tuple(held), problem=problem)
