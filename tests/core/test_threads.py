from threadpoolctl import threadpool_info

from skdsmle.core.threads import block_threads


def test_overlapping_users_leave_the_blas_threads_as_they_were():
    def counts():
        return [pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"]

    before = counts()
    first, second = block_threads(None), block_threads(3)
    first.__enter__()
    assert second.__enter__() == 3
    first.__exit__(None, None, None)
    assert set(counts()) <= {1}
    second.__exit__(None, None, None)
    assert counts() == before
