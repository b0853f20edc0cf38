"""The most that ccl takes from a user's file. Each is far above real use, and keeps a wrong file out of memory."""

# A line of text, a cell of a table, or all the texts of one record. A long novel is about this long.
MAX_TEXT_CHARACTERS = 1_000_000
# A line of a table, which may hold a source, a target and a name.
MAX_ROW_CHARACTERS = 3 * MAX_TEXT_CHARACTERS
MAX_COLUMNS = 1_000
MAX_LINES_ABOVE_HEADER = 20

# ccl train holds its pairs in memory. WMT14 English-German has 4.5 million.
MAX_PAIRS_IN_MEMORY = 20_000_000

MAX_PAIRS_OF_WORD_TABLE = 300_000  # the table of a larger corpus is learned from an even sample
# Phrases are swapped in a corpus that each process aligns and holds. IWSLT14 has 4 million subwords a side.
MAX_SUBWORDS_TO_ALIGN = 40_000_000  # of both sides together

# A JSON or gettext file is parsed from memory. Alpaca's 52,000 records take 23 MB.
MAX_WHOLE_FILE_BYTES = 2_000_000_000

# A document to translate, or all the files in a Word document. A long illustrated manual has a few tens of MB.
MAX_DOCUMENT_BYTES = 200_000_000

# All the files in the IWSLT14 archive, unpacked. The release has under 100 MB.
MAX_ARCHIVE_BYTES = 1_000_000_000

# A clip is decoded whole. Training clips over --max-frames are filtered before this applies.
MAX_CLIP_SECONDS = 3_600
MIN_SAMPLE_RATE, MAX_SAMPLE_RATE = 1_000, 768_000

# Of ccl serve. Everyone waits while a request is translated, and these characters are about 30 pages.
MAX_REQUEST_BYTES, MAX_REQUEST_CHARACTERS = 10_000_000, 100_000
MAX_REQUESTS_AT_ONCE = 128

# Usual beams are 4 to 10, and the search's memory grows with them.
MAX_BEAM = 100
MAX_LENGTH_PENALTY = 10  # usual values are 1 to 3
MAX_NO_REPEAT = 100  # subwords; usual values are 3 to 6
MAX_CLAUSE_WORDS = 100  # usual values are 1 to 3

# Of ccl compare, where each is a whole run of each method. Usual values are 2 to 5.
MAX_SEEDS = MAX_SETTINGS_TRIED = 100

# Usual values are 0.1 to 10. Far beyond this the loss overflows.
MAX_ALPHA = 1_000_000

# One image's features.
MAX_REGIONS = 1_024
MAX_FEATURE_WIDTH = 262_144
