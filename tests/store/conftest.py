from tests.store.fixtures import opened, settings, store, wait  # noqa: F401
