import numpy as np
import pytest

from experiments import noisy_labels
from experiments.display import save_figure


@pytest.mark.release
def test_the_corrected_losses_survive_and_the_measures_follow_the_theory(tmp_path):
    results, measured = noisy_labels.run(seeds=4)
    assert results[:, :, -1].all()
    log_loss = noisy_labels.excess(results, 3).difference[1:]
    assert (log_loss[:, 3:].max(axis=1) < log_loss[:, :3].min(axis=1) / 4).all()
    np.testing.assert_allclose(measured[:, ::2].mean(-1), measured[:, 1::2].mean(-1), atol=0.01)
    noisy_labels.report(results, measured)
    save_figure(noisy_labels.draw(results), tmp_path / "figure.png")
