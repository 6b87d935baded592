#!/bin/sh
# Exports $MODEL into ./$MODEL_NAME/$MODEL_VERSION, unless that is already there. Then it only
# recompiles a folder that has no module for this machine, and fails if the version was made from
# another model or with other flags. Arguments go to lengthwise-export.
# Compose and the chart both run it before the server starts.
set -eu

source=${MODEL:?set it to a Hugging Face name or a folder}
name=${MODEL_NAME:-$(basename "$source")}
folder=$name/${MODEL_VERSION:-1}
asked="$source $*"

# Of the pods that share a volume, one exports while the others wait.
exec 9>>.export.lock
flock 9

if [ -f "$folder/model.yaml" ]; then
  if [ -f "$folder/exported-from.txt" ]; then
    found=$(cat "$folder/exported-from.txt")
  else
    # Of a folder that was made some other way, only the source can be known.
    found="$(sed -n 's/^source: {name: \([^,}]*\).*/\1/p' "$folder/model.yaml") $*"
  fi
  if [ "$found" != "$asked" ] && [ "$found" != " $*" ]; then
    echo "$folder was exported as '$found', and not as '$asked'. Raise the version." >&2
    exit 1
  fi
  echo "$folder is already exported. To export again, raise the version."
  exec lengthwise-export --reuse "$@" "$source" "$folder"
fi

# Servers ignore a hidden folder, so a failed export leaves nothing that could stop them.
rm -rf .export
lengthwise-export "$@" "$source" ".export/$name"
echo "$asked" >".export/$name/exported-from.txt"
mkdir -p "$name"
mv -T ".export/$name" "$folder"
rmdir .export
echo "Moved it to $folder."
