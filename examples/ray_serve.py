"""Two replicas of the app on Ray Serve, at port 8000. Needs `pip install 'ray[serve]'`.

    serve run --app-dir examples ray_serve:app

The engine is the mock; put your own in its place. For a gateway on many replicas, that is
`partial(Upstream, URL)`, with `Upstream` from `tokenwire.asgi`.
"""

from functools import partial

from ray import serve

from tokenwire.asgi import create_app
from tokenwire.testing import MockEngine


def replicated(make_engine, **options):
    """A Serve application. `options` are those of `create_app`."""

    def build_app():
        # Each replica runs this, so a model is loaded where it is used and never pickled.
        return create_app(make_engine(), **options)

    # A model on a GPU also needs `ray_actor_options={"num_gpus": 1}`.
    @serve.deployment(num_replicas=2, max_ongoing_requests=256)
    @serve.ingress(build_app)
    class Frontend:
        pass

    return Frontend.bind()


app = replicated(partial(MockEngine, itl_ms=10), model="mock")
