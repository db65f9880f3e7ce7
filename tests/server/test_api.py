from rc_analytics.sharing.grants import Links
from tests.support import scored


def test_a_link_opens_its_run_until_it_is_revoked(live):
    run_id = live.store.keep(scored(["a"], {"v1": ["a"]})).name
    link, secret = Links(live.store).create(run_id)
    assert live.stranger.get(f"/api/v1/runs/{run_id}").status_code == 401
    assert live.stranger.get(f"/api/v1/proof/{secret}").json()["run_id"] == run_id
    Links(live.store).revoke(link.id)
    assert live.stranger.get(f"/api/v1/proof/{secret}").status_code == 404
