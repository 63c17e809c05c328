import gc
import time
from concurrent.futures import ThreadPoolExecutor

from lossbisect.readers.python import parse


def test_threads_may_parse_at_once_while_collections_hand_over_between_them():
    def hand_over(phase, info):
        time.sleep(0.0002)

    def parse_at(depth):
        return parse_at(depth - 1) if depth else len(parse("x = [1, (2, 3)]\n" * 400).body)

    gc.callbacks.append(hand_over)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert list(pool.map(parse_at, range(16))) == [400] * 16
    finally:
        gc.callbacks.remove(hand_over)
