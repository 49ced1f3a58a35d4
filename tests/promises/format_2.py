"""The plug-in of format_2.yaml. Its text is in the ids of the stored runs, so never edit it."""

import optax


def halved(learning_rate):
    return optax.chain(optax.scale(0.5), optax.sgd(learning_rate))
