from tests.e2e.handover_site import bare_site, shared_site, site  # noqa: F401
