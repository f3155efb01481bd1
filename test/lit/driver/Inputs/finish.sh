# Resumes the run whose output is in the file `log`, and takes it ten steps further.
# Then takes as many in an unbroken run: finish.sh CHECKPOINT COMMAND...
set -e
checkpoint=$1
shift
steps=$(($(sed -n 's/^Saved .* after step \([0-9]*\).*/\1/p' log) + 10))
"$@" --steps $steps --resume "$checkpoint" --save resumed --overwrite
"$@" --steps $steps --save unbroken --overwrite
cmp resumed unbroken
