from lbsync.core.model.annotations import read_options


def test_the_charts_note_on_its_own_service_is_not_taken_for_a_mistake():
    assert read_options({"lbsync.io/handover-namespaces": "shop"}).unknown == ()
    assert "did you mean lbsync.io/handover?" in read_options({"lbsync.io/handovr": "off"}).unknown[0]
