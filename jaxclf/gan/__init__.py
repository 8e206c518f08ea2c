"""Generative adversarial networks: a generator trained to confuse a classifier, and its judges."""

from jaxclf.gan._gan import GAN, init_gan
from jaxclf.gan._judges import CopyingTest, TwoSampleTest, copying_test, two_sample_test
from jaxclf.gan._step import Info, State
from jaxclf.gan._train import train_gan
from jaxclf.gan._trainer import Trainer, trainer

__all__ = [
    "GAN",
    "CopyingTest",
    "Info",
    "State",
    "Trainer",
    "TwoSampleTest",
    "copying_test",
    "init_gan",
    "train_gan",
    "trainer",
    "two_sample_test",
]
