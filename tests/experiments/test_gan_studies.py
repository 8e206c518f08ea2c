import pytest
from scipy import stats

from experiments import images, judge_levels, mixtures
from experiments.display import save_figure


@pytest.mark.release
def test_the_defaults_cover_the_ring(capsys, tmp_path):
    ring = mixtures.RING
    assert ring.judge(ring.draw(0)) == (8, pytest.approx(0.989, abs=0.003))
    study = [(ring, [mixtures.imitate(ring, seed=0)])]
    modes, share = ring.judge(study[0][1][0])
    assert modes == 8
    assert share >= 0.75
    mixtures.report(study)
    assert "6,000" in capsys.readouterr().out
    save_figure(mixtures.draw(study), tmp_path / "figure.png")


@pytest.mark.release
def test_generated_digits_pass_for_real_without_copying(capsys, tmp_path):
    study = images.run("digits", images.load("digits", None), images.STEPS["digits"])
    assert images.accuracy(study, "GAN", "mlp") <= 0.58
    images.report(study, judges=())
    too_close = {
        line.split("|")[1].strip(): line.split("|")[3]
        for line in capsys.readouterr().out.splitlines()[4:7]
    }
    assert (
        float(too_close["GAN"].strip(" %")) < 10 < float(too_close["Training images"].strip(" %"))
    )
    save_figure(images.draw(study), tmp_path / "figure.png")
    save_figure(images.draw_novelty(study), tmp_path / "novelty.png")


@pytest.mark.release
@pytest.mark.parametrize("judge", ["mlp", "forest", "boosting", "convolutional"])
def test_the_costlier_judges_give_uniform_p_values_on_one_source(judge):
    assert stats.kstest(judge_levels.p_values(judge, 25), "uniform").pvalue > 0.001
