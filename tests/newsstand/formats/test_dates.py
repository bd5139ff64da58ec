import re
from zoneinfo import ZoneInfo

import pytest

from newsstand.errors import InvalidInputError
from newsstand.formats.dates import AmbiguousDateError, parse_date
from newsstand.timestamps import format_time

EXPECTED = "2024-03-04T15:30:00Z"


@pytest.mark.parametrize(
    "value",
    [
        "2024-03-04 15:30:00",
        "2024-03-04T16:30:00+01:00",
        "2024-03-04 15:30:00 UTC",
        "2024-03-04 16:30:00 Europe/Oslo",
        "2024-03-04T16:30:00+01:00[Europe/Oslo]",
        "2024/03/04 15:30",
        "2024/3/4 15:30",
        "2024-03-04 16:30:00 UTC+1",
        "2024/3/4 3:30 pm",
        "1709566200",
        "1709566200000",
        "1709566200000000",
        1_709_566_200_000_000_000,
        "Mon, 04 Mar 2024 10:30:00 -0500",
        "Mon, 04 Mar 2024 09:30:00 CST",
        "Mon, 04 Mar 2024 09:30:00 -0600 (CST)",
        "Mon, 04 Mar 2024 16:30:00 CET",
        "Tue, 05 Mar 2024 00:30:00 JST",
        "Tue, 05 Mar 2024 12:30:00 AM JST",
        "Mon, 04 Mar 2024 16:30:00 GMT+1",
        "Mon, 04 Mar 2024 03:30:00 PM GMT",
        "Mon, 04 Mar 2024 15:30:00 PM GMT",
        "Mon Mar 04 2024 16:30:00 GMT+0100 (Central European Standard Time)",
        "Mon Mar  4 16:30:00 CET 2024",
        "March 4, 2024 at 10:30 a.m. ET",
        "March 4, 2024 12:30 PM -03:00",
        "04-Mar-24 15:30",
        "Seg, 04 Mar 2024 12:30:00 -0300",
        "Mon, 04 Mär 2024 16:30:00 +0100",
        "lundi 4 mars 2024 à 15h30",
        "4 de março de 2024 às 15:30",
        "4 Mart 2024 15:30",
        "4 марта 2024 г., 18:30 MSK",
        "2024年3月4日 15:30",
    ],
)
def test_timestamp_formats_parse_to_same_value(value):
    assert format_time(parse_date(value, "time")) == EXPECTED


def test_zone_applies_only_to_values_without_one():
    values = [
        "2024-03-04 16:30",
        "4 March 2024 4:30 PM",
        "2024-03-04 15:30Z",
        "4 Mar 2024 17:30 EET",
    ]
    for value in values:
        assert format_time(parse_date(value, "time", ZoneInfo("Europe/Oslo"))) == EXPECTED


def test_generic_zone_name_follows_daylight_saving_time():
    assert format_time(parse_date("July 4, 2024 11:30 AM ET", "time")) == "2024-07-04T15:30:00Z"


@pytest.mark.parametrize(
    ("value", "zone_name"),
    [
        ("Mon, 04 Mar 2024 21:00:00 IST", "Asia/Kolkata"),
        ("Mon, 04 Mar 2024 17:30:00 IST", "Asia/Jerusalem"),
        ("2024-03-04 23:30:00 cst", "Asia/Shanghai"),
    ],
)
def test_ambiguous_zone_error_suggests_working_option(value, zone_name):
    for unrelated_zone in ("UTC", "Asia/Tokyo"):
        with pytest.raises(AmbiguousDateError, match=f"time: .* --timezone {zone_name}"):
            parse_date(value, "time", ZoneInfo(unrelated_zone))
    assert format_time(parse_date(value, "time", ZoneInfo(zone_name))) == EXPECTED


def test_zone_overrides_usual_meaning_of_its_abbreviation():
    seconds = parse_date("Mon, 04 Mar 2024 23:30:00 PST", "time", ZoneInfo("Asia/Manila"))
    assert format_time(seconds) == EXPECTED


@pytest.mark.parametrize("value", ["04/03/2024 15:30", "4. 3. 2024, 15:30:00", "4-3-24 3:30pm"])
def test_ambiguous_order_error_suggests_working_format(value):
    with pytest.raises(AmbiguousDateError) as error:
        parse_date(value, "time")
    day_first_format = re.findall(r"--time-format '(.*?)'", str(error.value))[0]
    assert format_time(parse_date(value, "time", time_format=day_first_format)) == EXPECTED


@pytest.mark.parametrize(
    "value",
    [
        "yesterday",
        "2 hours ago",
        "Monday 15:30",
        "March 2024",
        "Monday March 2024",
        "4 March 15:30",
        "2024-03",
        "2024-13-01 15:30",
        "31 Feb 2024 15:30",
        "4 Mar 2024 25:30",
        "4 Mar 1924",
        "2024-03-04 15:30/16:30",
        "Mon, 04 Mar 2024 15:30:00 XYZ",
        "0000-00-00 00:00:00",
        "45355",
    ],
)
def test_relative_partial_and_invalid_dates_are_rejected(value):
    with pytest.raises(InvalidInputError, match=r"^published_at: "):
        parse_date(value, "published_at")
