from pathlib import Path

from seqmill.files.atomic import write_json, write_text
from tools.families import families_page
from tools.reference import settings_reference
from tools.schema import config_schema

write_json(Path("config/schema.json"), config_schema())
write_text(Path("docs/settings.md"), settings_reference())
write_text(Path("docs/families.md"), families_page())
