from dispatcher.backoff import Backoff


def test_the_delay_doubles_up_to_its_limit_however_often_it_has_failed():
    delays = [Backoff(1, 10, jitter=0).seconds(failures, "a") for failures in (1, 2, 3, 5, 10**6)]

    assert delays == [1, 2, 4, 10, 10]


def test_those_that_failed_together_come_back_spread_over_the_jitter_and_none_early():
    delays = sorted(Backoff(10, 10).seconds(3, f"worker-{n}") for n in range(1000))

    assert 10 <= delays[0] < 10.05 and 10.95 < delays[-1] < 11
    assert 10.4 < delays[500] < 10.6
