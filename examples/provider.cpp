// Runs a model of one f32 input in ONNX Runtime, with convjit as its provider.
// usage: provider /path/to/libconvjit_onnxruntime.so net.onnx
#include <onnxruntime_cxx_api.h>

#include <algorithm>
#include <iostream>

int main(int count, char** words) try {
  if (count != 3) throw std::invalid_argument("give the provider's library and a model");
  Ort::Env environment;
  environment.RegisterExecutionProviderLibrary("convjit", words[1]);
  std::vector<Ort::ConstEpDevice> devices = environment.GetEpDevices();
  std::erase_if(devices,
                [](Ort::ConstEpDevice device) { return std::string(device.EpName()) != "ConvjitExecutionProvider"; });

  Ort::SessionOptions options;
  options.SetLogSeverityLevel(ORT_LOGGING_LEVEL_INFO);  // at which convjit says how many nodes it takes
  options.AppendExecutionProvider_V2(environment, devices,
                                     std::unordered_map<std::string, std::string>{{"math", "fast"}});
  Ort::Session session(environment, words[2], options);

  std::vector<std::int64_t> shape = session.GetInputTypeInfo(0).GetTensorTypeAndShapeInfo().GetShape();
  std::ranges::replace(shape, -1, 1);
  Ort::Value x = Ort::Value::CreateTensor<float>(Ort::AllocatorWithDefaultOptions(), shape.data(), shape.size());
  std::fill_n(x.GetTensorMutableData<float>(), x.GetTensorTypeAndShapeInfo().GetElementCount(), 1.0F);
  const std::string input = session.GetInputNames().at(0), output = session.GetOutputNames().at(0);
  const char *input_name = input.c_str(), *output_name = output.c_str();
  const std::vector<Ort::Value> results = session.Run(Ort::RunOptions(), &input_name, &x, 1, &output_name, 1);
  std::cout << "the first number is " << results[0].GetTensorData<float>()[0] << '\n';
  return 0;
} catch (const std::exception& error) {
  std::cerr << error.what() << '\n';
  return 1;
}
