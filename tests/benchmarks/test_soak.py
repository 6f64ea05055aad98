from benchmarks.soak import megabytes, own_memory, verdict

SAMPLES = range(320)


def test_a_sawtooth_or_a_passing_peak_is_flat_and_a_steady_leak_is_not_even_beneath_a_saw():
    def misses(gauge, size):
        return "MISSES" in verdict(gauge, list(map(size, SAMPLES)))

    disk, memory = megabytes("disk"), own_memory("a process")
    for tooth in (5, 17, 40):
        assert not misses(disk, lambda n, tooth=tooth: 50 + 50 * (n % tooth) / tooth)
        assert misses(disk, lambda n, tooth=tooth: 50 + 50 * (n % tooth) / tooth + n / 5)
    assert not misses(disk, lambda n: 500 if n == 300 else min(n, 100))  # it fills up, and is copied once
    assert misses(memory, lambda n: 175 + 24 * n / len(SAMPLES))  # the coordinator of 0.1.0
