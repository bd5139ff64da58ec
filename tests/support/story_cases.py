"""Invented headlines for the stories tests and benchmark. The groupings are model-labelled."""

DEVELOPMENTS = [
    ("Boil water notice issued for Millbrook", "Boil water notice lifted for Millbrook"),
    ("Boil water notice issued", "Boil water notice lifted"),
    ("Ex-mayor Tarrant found guilty of fraud", "Ex-mayor Tarrant found not guilty of fraud"),
    ("Three dead in Harwick factory fire", "Correction: three injured in Harwick factory fire"),
    ("Ferry capsizes off Skarra, 12 missing", "Ferry capsizes off Skarra, 30 missing"),
    ("Police search for missing teenager Ola Venn", "Missing teenager Ola Venn found safe"),
    ("Dunmore bridge closed after crash", "Dunmore bridge reopens after crash"),
    ("Rail strike to go ahead on Friday", "Rail strike on Friday called off"),
    ("Flood Warning Issued For Elver Valley", "Flood Warning Cancelled For Elver Valley"),
    ("Kestrel Air cancels all flights", "Kestrel Air resumes all flights"),
    ("Kogepåbud udstedt i Vestrup Kommune", "Kogepåbud ophævet i Vestrup Kommune"),
    ("Autobahn bei Lindach nach Unfall gesperrt", "Autobahn bei Lindach nach Unfall wieder frei"),
    ("Alerte aux crues déclenchée à Valmont", "Alerte aux crues levée à Valmont"),
    ("Detenido el alcalde de Torrealba", "En libertad el alcalde de Torrealba"),
    ("青葉市の沿岸に津波注意報を発表", "青葉市の沿岸の津波注意報を解除"),
    ("Штормовое предупреждение объявлено в Заречье", "Штормовое предупреждение отменено в Заречье"),
]
"""A report, and its later development from the same source."""

_SIGNS = "Aries Taurus Gemini Cancer Leo Virgo Libra Scorpio Sagittarius Capricorn Aquarius Pisces"
_TOWNS = "Ashby Brindle Carlow Dunmore Elver Fenwick Garth Harwick Irlam Jesmond Kelso Lydd"
_JAPANESE_CITIES = "札幌 仙台 東京 横浜 新潟 名古屋 京都 大阪 神戸 広島 福岡 那覇"
_SUBSCRIPTION_NOTICE = "Subscribe today for unlimited access to our award-winning local journalism."
_SHORTCODES = '[vc_row][vc_column width="1/1"][vc_column_text css_animation="fadeIn"]{}[/vc_row]'
_TITLES = [
    "Council approves new cycle lanes",
    "Bakery wins national prize",
    "Library extends opening hours",
    "School choir heads to finals",
    "Roadworks planned for spring",
    "Hospital opens children's ward",
]

SERIES = {
    "horoscopes": [
        (f"{sign} daily horoscope for 8 January", "What the stars have in store for you today.")
        for sign in _SIGNS.split()
    ],
    "weather": [
        (f"Weather in {town}: today's forecast", f"Cloudy with showers in {town}, clearing later.")
        for town in _TOWNS.split()
    ],
    "match reports": [
        (f"Match report: {home} United {index % 3}-1 {away} Rovers", "Goals, ratings and reaction.")
        for index, (home, away) in enumerate(
            zip(_TOWNS.split()[:6], _TOWNS.split()[6:], strict=True)
        )
    ],
    "weather in Japanese": [(f"{city}の今日の天気予報", "") for city in _JAPANESE_CITIES.split()],
    "one summary": [(title, _SUBSCRIPTION_NOTICE) for title in _TITLES],
    "page-builder codes": [(f"{title} in Ashby", _SHORTCODES.format(title)) for title in _TITLES],
}
"""One source's articles as (title, summary). No two are the same story."""
