# cmake -DOBJECT=FILE -DSOURCE=FILE -P embed.cmake: writes the function of object.h.
file(READ ${OBJECT} hex HEX)
string(REGEX REPLACE ".." "0x\\0," bytes "${hex}")
file(WRITE ${SOURCE} "#include \"kmem/writer/live/bpf/object.h\"
std::span<const unsigned char> kmem::BpfObjectBytes() {
  alignas(8) static const unsigned char kBytes[] = {${bytes}};
  return kBytes;
}
")
