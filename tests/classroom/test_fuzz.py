from tests.classroom.fuzz import try_one


def test_any_sheet_or_problem_file_gives_a_result_or_a_clear_error(tmp_path):
    results = [try_one(seed, tmp_path) for seed in range(300)]
    assert 30 < sum(results) < 270
