from roofline.measure.weights import hot_parts


def weights(times, total_s, flops=None):
    parts = hot_parts(times, total_s, lambda name: name == flops)
    return {name: part.weight for name, part in parts.items()}


def test_start_up_does_not_dilute_a_short_run():
    times = {"product": 0.03, "interpreter": 0.02, "loader": 0.01}
    assert weights(times, 0.3, flops="product") == {"product": 1, "interpreter": 0, "loader": 0}


def test_the_loop_that_is_scored_comes_before_start_up_that_took_longer():
    times = {"interpreter": 0.04, "product": 0.01}
    assert list(weights(times, 0.3, flops="product")) == ["product", "interpreter"]


def test_only_half_a_second_is_put_down_to_start_up():
    assert weights({"product": 1}, 10.5, flops="product") == {"product": 0.1}


def test_a_slow_integer_loop_is_no_start_up():
    assert weights({"product": 0.1, "sort": 0.3}, 0.4, flops="product")["sort"] == 0.75
