# Debian's source packages stand in for the downloads of a bundled build, so that it can be tested
# where only a package mirror can be reached. Sourced after setup.sh.

sources=$PWD/.deps/sources
# FetchContent's name, and Debian's.
source_packages=(zlib:zlib libdeflate:libdeflate zstd:libzstd xxhash:xxhash fmt:fmtlib highway:highway
  simdjson:simdjson re2:re2)
# These binary packages hold the source itself.
source_in_packages=(rapidjson-dev libprotozero-dev libcli11-dev)

# The system's own list of mirrors is only read: apt gets a copy that asks for sources.
install_sources() {
  local wanted="${source_packages[*]} ${source_in_packages[*]}"
  [[ ! -f $sources/done || $(<"$sources/done") != "$wanted" ]] || return 0
  install_packages dpkg-dev make python3-six unicode-data "${source_in_packages[@]}"
  rm -rf "$sources"
  mkdir -p "$sources"/apt/{parts,lists/partial}
  local list package release
  release=$(source /etc/os-release && echo "$VERSION_CODENAME")
  for list in /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources; do
    [[ ! -f $list ]] ||
      sed -E 's/^(Types: )?deb\b(-src)?/\1deb-src/' "$list" >"$sources/apt/parts/${list##*/}"
  done
  local apt=(apt-get -qq -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$sources/apt/parts"
    -o "Dir::State::Lists=$sources/apt/lists" -o "Dir::Cache=$sources/apt"
    -o "APT::Sandbox::User=$(id -un)")
  "${apt[@]}" update
  for package in "${source_packages[@]}"; do
    mkdir "$sources/apt/${package#*:}"
    (cd "$sources/apt/${package#*:}" &&
      "${apt[@]}" source --only-source "${package#*:}/$release" >/dev/null)
    mv "$sources/apt/${package#*:}"/*/ "$sources/${package%:*}"
  done
  mkdir -p "$sources"/{rapidjson,protozero,cli11}/include
  cp -r /usr/include/rapidjson "$sources/rapidjson/include"
  cp -r /usr/include/protozero "$sources/protozero/include"
  cp -r /usr/include/CLI "$sources/cli11/include"
  # Debian leaves RE2's generated tables out.
  make -s -C "$sources/re2" REBUILD_TABLES=1 re2/{perl_groups,unicode_casefold,unicode_groups}.cc
  echo "$wanted" >"$sources/done"
}

# The options that make CMake build them.
bundle_options=(-DSTATEDICT_BUNDLE_DEPENDENCIES=ON)
for package in "${source_packages[@]%:*}" rapidjson protozero cli11; do
  bundle_options+=("-DFETCHCONTENT_SOURCE_DIR_${package^^}=$sources/$package")
done
