kmem_library(format PRIVATE PkgConfig::zstd nlohmann_json::nlohmann_json Boost::headers)
target_compile_definitions(kmem_format PRIVATE KMEM_VERSION="${PROJECT_VERSION}")
