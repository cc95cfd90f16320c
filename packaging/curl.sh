# The HTTP client that a release has built in. Sourced after sources.sh.

debian_processor() { if [[ $1 == x86_64 ]]; then echo amd64; else echo arm64; fi; }

# Debian's static OpenSSL has its security fixes, and assembly for both processors.
unpack_openssl() {
  local prefix=$1 processor=$2 unpacked=$1/unpacked
  (cd "$prefix" && own_apt download "libssl-dev:$(debian_processor "$processor")" && dpkg-deb -x libssl-dev_*.deb "$unpacked")
  mkdir -p "$prefix"/{lib,include,licenses}
  cp "$unpacked/usr/lib/$processor-linux-gnu"/lib{ssl,crypto}.a "$prefix/lib"
  cp -r "$unpacked"/usr/include/{,"$processor-linux-gnu"/}openssl "$prefix/include"
  cat "$unpacked/usr/share/doc/libssl-dev/copyright" /usr/share/common-licenses/Apache-2.0 \
    >"$prefix/licenses/openssl.txt"
  rm -r "$unpacked"
}

# install_curl TARGET TOOLCHAIN makes the prefix build/dist/curl-TARGET. On Windows, TLS and
# certificates are the system's.
install_curl() {
  local prefix=$PWD/build/dist/curl-$1 options
  [[ ! -f $prefix/licenses/curl.txt ]] || return 0
  rm -rf "$prefix"
  mkdir -p "$prefix/licenses"
  if [[ $1 == windows-* ]]; then
    options=(-DCURL_USE_SCHANNEL=ON)
  else
    unpack_openssl "$prefix" "${1#*-}"
    # The system's OpenSSL may be another, whose configuration names modules that ours cannot load.
    options=(-DCURL_USE_OPENSSL=ON -DCURL_DISABLE_OPENSSL_AUTO_LOAD_CONFIG=ON -DCURL_CA_BUNDLE=none
      -DCURL_CA_PATH=none -DRANDOM_FILE=/dev/urandom -DHAVE_POLL_FINE=1)
  fi
  cmake -S "$sources/curl" -B "$prefix/build" -G Ninja --toolchain "$2" --log-level=ERROR -Wno-dev \
    "-DCMAKE_INSTALL_PREFIX=$prefix" -DCMAKE_INSTALL_LIBDIR=lib "-DCMAKE_FIND_ROOT_PATH=$prefix" \
    "-DCMAKE_C_FLAGS=-Os -w -DNDEBUG -fvisibility=hidden -ffunction-sections -fdata-sections -ffile-prefix-map=$PWD/=" \
    -DCMAKE_POSITION_INDEPENDENT_CODE=ON -DBUILD_SHARED_LIBS=OFF -DBUILD_CURL_EXE=OFF \
    -DBUILD_TESTING=OFF -DHTTP_ONLY=ON -DENABLE_MANUAL=OFF -DCURL_ZLIB=OFF -DCURL_USE_LIBSSH2=OFF \
    -DCURL_USE_LIBPSL=OFF -DUSE_LIBIDN2=OFF -DCURL_DISABLE_{ALTSVC,COOKIES,DOH,HSTS,NETRC}=ON \
    "${options[@]}" >/dev/null
  cmake --build "$prefix/build" --target install >/dev/null
  cp "$sources/curl/COPYING" "$prefix/licenses/curl.txt"
}
