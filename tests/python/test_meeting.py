import asyncio
from concurrent.futures import ThreadPoolExecutor

import pytest

import muster


def test_a_barrier_passes_python_s_objects(worker, peer):
    async def main():
        return await asyncio.gather(
            worker.barrier_lead("b", 1, {"big": 2**70, "text": "é\0"}, accept=lambda n: n > 1),
            peer[0].barrier_join("b", "w", 2),
        )

    workers, data = asyncio.run(main())
    assert workers == [muster.Member("w", 2, None, None)] and data == {"big": 2**70, "text": "é\0"}
    assert "w" in str(worker.barrier_show("b")["workers"])
    with pytest.raises(muster.IdNotUniqueError):
        peer[0].barrier_lead("b", 0).wait()
    worker.barrier_clear("b")
    assert peer[0].barrier_lead("b", 0).wait() == []


def test_payloads_are_refused(worker, peer):
    with pytest.raises(muster.PayloadError, match="not JSON"):
        worker.barrier_lead("r", 1, {1, 2})
    worker.barrier_lead("r", 1, 0)
    with pytest.raises(muster.PayloadError):
        peer[0].barrier_join("r", "w", accept=lambda n: 1 / n).wait()


def test_a_published_card_is_found(worker, group, peer):
    request = group.connect("theirs")
    peer[1].publish()
    request.wait()
    assert group.connected("theirs")


def test_a_roster_goes_on_without_a_member(worker, peer):
    first = worker.roster("job", member_id="a", max=2, settle=20, preferred_rank=1)
    with pytest.raises(muster.InvalidError, match="next"):
        first.group("g")
    second = peer[0].roster("job", member_id="b", max=2, settle=20)
    with ThreadPoolExecutor() as threads:
        other = threads.submit(lambda: second.next("b's") and second.group("g").exchange("b"))
        view = first.next({"step": 7})
        group = first.group("g")
        assert group.exchange("a") == other.result() == ["b", "a"]
    assert view.rank == 1 and [each.data for each in view.members] == ["b's", {"step": 7}]
    assert not first.changed and len(worker.roster_show("job")["members"]) == 2

    second.close()
    with pytest.raises(muster.MemberLostError):
        group.copy().wait()
    view = first.next()
    assert (view.left, view.members) == (["b"], [muster.Member("a", None, 0, 1)])
    first.finish()
    with pytest.raises(muster.AlreadyCompletedError):
        first.next()


def test_an_abort_gives_its_reason(worker):
    with worker.roster("doomed", min=2) as roster:
        with pytest.raises(muster.PendingError):
            roster.next(timeout=0.1)
        roster.abort("the loss is NaN")
        with pytest.raises(muster.AbortedError, match="NaN"):
            roster.next()
