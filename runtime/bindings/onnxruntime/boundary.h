// What lies between ONNX Runtime and the provider: exceptions become statuses, and notes go to the session's logger.
#pragma once

#include <onnxruntime_cxx_api.h>

#include <convjit/model.hpp>
#include <source_location>

namespace cj::ort {

/// The first with the plugin interface. Later headers may build it, so it must call nothing that they add.
inline constexpr std::uint32_t api_version = 23;
inline constexpr const char* provider_name = "ConvjitExecutionProvider";

using convjit::detail::check;

template <class Action>
OrtStatus* guarded(const Action& action) noexcept {
  try {
    action();
    return nullptr;
  } catch (const Ort::Exception& error) {
    return Ort::GetApi().CreateStatus(error.GetOrtErrorCode(), error.what());
  } catch (const convjit::Error& error) {
    return Ort::GetApi().CreateStatus(error.status() == CJ_INVALID ? ORT_INVALID_ARGUMENT : ORT_FAIL, error.what());
  } catch (const std::exception& error) {
    return Ort::GetApi().CreateStatus(ORT_FAIL, error.what());
  }
}

/// Says nothing of an empty text.
inline void log(const Ort::Logger& logger, OrtLoggingLevel level, const std::string& text,
                const std::source_location& place = std::source_location::current()) {
  if (text.empty() || level < logger.GetLoggingSeverityLevel()) return;
  const Ort::Status ignored =
      logger.LogMessage(level, place.file_name(), static_cast<int>(place.line()), "convjit", text.c_str());
}

}  // namespace cj::ort
