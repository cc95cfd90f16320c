# Debian's source packages stand in for the downloads of a bundled build, so that it can be tested
# where only a package mirror can be reached. Sourced after setup.sh.

sources=$PWD/.deps/sources
# FetchContent's name, and Debian's.
source_packages=(zlib:zlib libdeflate:libdeflate zstd:libzstd xxhash:xxhash fmt:fmtlib highway:highway
  simdjson:simdjson re2:re2)
# These binary packages hold the source itself.
source_in_packages=(rapidjson:rapidjson-dev protozero:libprotozero-dev cli11:libcli11-dev)

# The system's own list of mirrors is only read. This apt has a copy, which also asks for sources
# and for both processors' packages.
own_apt() {
  apt-get -qq -o Dir::Etc::SourceList=/dev/null -o "Dir::Etc::SourceParts=$sources/apt/parts" \
    -o "Dir::State::Lists=$sources/apt/lists" -o "Dir::Cache=$sources/apt" \
    -o APT::Architectures::=amd64 -o APT::Architectures::=arm64 -o "APT::Sandbox::User=$(id -un)" "$@"
}

# fetch_source FOLDER PACKAGE unpacks the source of Debian's latest point release, with its fixes.
fetch_source() {
  local release
  release=$(source /etc/os-release && echo "$VERSION_CODENAME")
  mkdir "$sources/apt/$2"
  (cd "$sources/apt/$2" && own_apt source --only-source "$2/$release" >/dev/null)
  mv "$sources/apt/$2"/*/ "$sources/$1"
}

install_sources() {
  local wanted="${source_packages[*]} ${source_in_packages[*]} curl"
  [[ ! -f $sources/done || $(<"$sources/done") != "$wanted" ]] || return 0
  install_packages dpkg-dev make python3-six unicode-data "${source_in_packages[@]#*:}"
  rm -rf "$sources"
  mkdir -p "$sources"/apt/{parts,lists/partial}
  local list package
  for list in /etc/apt/sources.list /etc/apt/sources.list.d/debian.sources; do
    [[ ! -f $list ]] ||
      sed -E 's/^Types:.*/Types: deb deb-src/; s/^deb (.*)/&\ndeb-src \1/' "$list" \
        >"$sources/apt/parts/${list##*/}"
  done
  own_apt update
  for package in "${source_packages[@]}" curl:curl; do
    fetch_source "${package%:*}" "${package#*:}"
  done
  for package in "${source_in_packages[@]}"; do
    install -D -m 644 "/usr/share/doc/${package#*:}/copyright" "$sources/${package%:*}/LICENSE"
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
for package in "${source_packages[@]%:*}" "${source_in_packages[@]%:*}"; do
  bundle_options+=("-DFETCHCONTENT_SOURCE_DIR_${package^^}=$sources/$package")
done
