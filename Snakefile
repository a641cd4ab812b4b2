# seqmill: download -> parse -> bpe, prepare -> encode -> train -> package -> decode -> score.
#
# The session reads config/config.yaml, or the file given with --configfile, and decides which jobs
# must run. Each job is a folder results/store/<step>/<hash>/, of which Snakemake sees only `done`.

from snakemake.utils import min_version

min_version("9.27")

from seqmill.snakemake import open_session

session = open_session(workflow)


include: "workflow/rules/targets.smk"
include: "workflow/rules/data.smk"
include: "workflow/rules/models.smk"
include: "workflow/rules/own.smk"
include: "workflow/rules/bookkeeping.smk"


workflow.localrules(*session.local_rules)
