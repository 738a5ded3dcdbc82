import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from histogauge.store.contents import first_places

HASHES = st.lists(st.none() | st.text("0af", min_size=1, max_size=2))


@given(HASHES, HASHES, st.sampled_from([pa.string(), pa.large_string()]))
def test_first_places_agrees_with_a_list(wanted, held, kind):
    in_chunks = pa.chunked_array([held[:3], held[3:]], pa.string())
    expected = [held.index(each) if each and each in held else -1 for each in wanted]
    assert first_places(pa.array(wanted, kind), in_chunks).tolist() == expected
