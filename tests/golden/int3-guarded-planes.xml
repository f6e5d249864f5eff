<?xml version="1.0"?>
<net name="Model0" version="11">
	<layers>
		<layer id="0" name="x" type="Parameter" version="opset1">
			<data shape="16,21" element_type="f32" />
			<output>
				<port id="0" precision="FP32" names="x">
					<dim>16</dim>
					<dim>21</dim>
				</port>
			</output>
		</layer>
		<layer id="1" name="w" type="Const" version="opset1">
			<data element_type="u3" shape="5, 21" offset="0" size="42" />
			<output>
				<port id="0" precision="U3">
					<dim>5</dim>
					<dim>21</dim>
				</port>
			</output>
		</layer>
		<layer id="2" name="w/convert" type="Convert" version="opset1">
			<data destination_type="f16" />
			<input>
				<port id="0" precision="U3">
					<dim>5</dim>
					<dim>21</dim>
				</port>
			</input>
			<output>
				<port id="1" precision="FP16">
					<dim>5</dim>
					<dim>21</dim>
				</port>
			</output>
		</layer>
		<layer id="3" name="w/zero_point" type="Const" version="opset1">
			<data element_type="i8" shape="" offset="42" size="1" />
			<output>
				<port id="0" precision="I8" />
			</output>
		</layer>
		<layer id="4" name="w/zero_point/convert" type="Convert" version="opset1">
			<data destination_type="f16" />
			<input>
				<port id="0" precision="I8" />
			</input>
			<output>
				<port id="1" precision="FP16" />
			</output>
		</layer>
		<layer id="5" name="w/subtract" type="Subtract" version="opset1">
			<data auto_broadcast="numpy" />
			<input>
				<port id="0" precision="FP16">
					<dim>5</dim>
					<dim>21</dim>
				</port>
				<port id="1" precision="FP16" />
			</input>
			<output>
				<port id="2" precision="FP16">
					<dim>5</dim>
					<dim>21</dim>
				</port>
			</output>
		</layer>
		<layer id="6" name="w/scale" type="Const" version="opset1">
			<data element_type="f16" shape="5, 1" offset="43" size="10" />
			<output>
				<port id="0" precision="FP16">
					<dim>5</dim>
					<dim>1</dim>
				</port>
			</output>
		</layer>
		<layer id="7" name="w/multiply" type="Multiply" version="opset1">
			<data auto_broadcast="numpy" />
			<input>
				<port id="0" precision="FP16">
					<dim>5</dim>
					<dim>21</dim>
				</port>
				<port id="1" precision="FP16">
					<dim>5</dim>
					<dim>1</dim>
				</port>
			</input>
			<output>
				<port id="2" precision="FP16">
					<dim>5</dim>
					<dim>21</dim>
				</port>
			</output>
		</layer>
		<layer id="8" name="w/f32" type="Convert" version="opset1">
			<data destination_type="f32" />
			<input>
				<port id="0" precision="FP16">
					<dim>5</dim>
					<dim>21</dim>
				</port>
			</input>
			<output>
				<port id="1" precision="FP32">
					<dim>5</dim>
					<dim>21</dim>
				</port>
			</output>
		</layer>
		<layer id="9" name="matmul" type="MatMul" version="opset1">
			<data transpose_a="false" transpose_b="true" />
			<input>
				<port id="0" precision="FP32">
					<dim>16</dim>
					<dim>21</dim>
				</port>
				<port id="1" precision="FP32">
					<dim>5</dim>
					<dim>21</dim>
				</port>
			</input>
			<output>
				<port id="2" precision="FP32" names="Result_5">
					<dim>16</dim>
					<dim>5</dim>
				</port>
			</output>
		</layer>
		<layer id="10" name="wcompress_guard/bit_order/1" type="Const" version="opset1">
			<data element_type="u3" shape="8" offset="53" size="3" />
			<output>
				<port id="0" precision="U3">
					<dim>8</dim>
				</port>
			</output>
		</layer>
		<layer id="11" name="wcompress_guard/bit_order/2" type="Convert" version="opset1">
			<data destination_type="i32" />
			<input>
				<port id="0" precision="U3">
					<dim>8</dim>
				</port>
			</input>
			<output>
				<port id="1" precision="I32">
					<dim>8</dim>
				</port>
			</output>
		</layer>
		<layer id="12" name="wcompress_guard/bit_order/3" type="Const" version="opset1">
			<data element_type="i32" shape="8" offset="56" size="32" />
			<output>
				<port id="0" precision="I32">
					<dim>8</dim>
				</port>
			</output>
		</layer>
		<layer id="13" name="wcompress_guard/bit_order/4" type="Equal" version="opset1">
			<data auto_broadcast="numpy" />
			<input>
				<port id="0" precision="I32">
					<dim>8</dim>
				</port>
				<port id="1" precision="I32">
					<dim>8</dim>
				</port>
			</input>
			<output>
				<port id="2" precision="BOOL">
					<dim>8</dim>
				</port>
			</output>
		</layer>
		<layer id="14" name="wcompress_guard/bit_order/5" type="Convert" version="opset1">
			<data destination_type="i32" />
			<input>
				<port id="0" precision="BOOL">
					<dim>8</dim>
				</port>
			</input>
			<output>
				<port id="1" precision="I32">
					<dim>8</dim>
				</port>
			</output>
		</layer>
		<layer id="15" name="wcompress_guard/bit_order/6" type="Const" version="opset1">
			<data element_type="i32" shape="1" offset="88" size="4" />
			<output>
				<port id="0" precision="I32">
					<dim>1</dim>
				</port>
			</output>
		</layer>
		<layer id="16" name="wcompress_guard/bit_order/counted" type="Multiply" version="opset1">
			<data auto_broadcast="numpy" />
			<input>
				<port id="0" precision="I32">
					<dim>8</dim>
				</port>
				<port id="1" precision="I32">
					<dim>1</dim>
				</port>
			</input>
			<output>
				<port id="2" precision="I32">
					<dim>8</dim>
				</port>
			</output>
		</layer>
		<layer id="17" name="wcompress_guard/bit_order/this OpenVINO reads 3-bit weights in another order, so compress the model again with it" type="NonZero" version="opset3">
			<data output_type="i32" />
			<input>
				<port id="0" precision="I32">
					<dim>8</dim>
				</port>
			</input>
			<output>
				<port id="1" precision="I32">
					<dim>1</dim>
					<dim>8</dim>
				</port>
			</output>
		</layer>
		<layer id="18" name="wcompress_guard/bit_order/7" type="Const" version="opset1">
			<data element_type="i32" shape="1" offset="92" size="4" />
			<output>
				<port id="0" precision="I32">
					<dim>1</dim>
				</port>
			</output>
		</layer>
		<layer id="19" name="wcompress_guard/bit_order/8" type="Reshape" version="opset1">
			<data special_zero="false" />
			<input>
				<port id="0" precision="I32">
					<dim>1</dim>
					<dim>8</dim>
				</port>
				<port id="1" precision="I32">
					<dim>1</dim>
				</port>
			</input>
			<output>
				<port id="2" precision="I32">
					<dim>8</dim>
				</port>
			</output>
		</layer>
		<layer id="20" name="wcompress_guard/bit_order/9" type="Const" version="opset1">
			<data element_type="i32" shape="1" offset="96" size="4" />
			<output>
				<port id="0" precision="I32">
					<dim>1</dim>
				</port>
			</output>
		</layer>
		<layer id="21" name="wcompress_guard/bit_order/10" type="ReduceMin" version="opset1">
			<data keep_dims="false" />
			<input>
				<port id="0" precision="I32">
					<dim>8</dim>
				</port>
				<port id="1" precision="I32">
					<dim>1</dim>
				</port>
			</input>
			<output>
				<port id="2" precision="I32" />
			</output>
		</layer>
		<layer id="22" name="wcompress_guard/bit_order/zero" type="Convert" version="opset1">
			<data destination_type="f32" />
			<input>
				<port id="0" precision="I32" />
			</input>
			<output>
				<port id="1" precision="FP32" />
			</output>
		</layer>
		<layer id="23" name="wcompress_guard/bit_order" type="Add" version="opset1">
			<data auto_broadcast="numpy" />
			<input>
				<port id="0" precision="FP32">
					<dim>16</dim>
					<dim>5</dim>
				</port>
				<port id="1" precision="FP32" />
			</input>
			<output>
				<port id="2" precision="FP32" names="Result_5">
					<dim>16</dim>
					<dim>5</dim>
				</port>
			</output>
		</layer>
		<layer id="24" name="Result_5" type="Result" version="opset1" output_names="Result_5">
			<input>
				<port id="0" precision="FP32">
					<dim>16</dim>
					<dim>5</dim>
				</port>
			</input>
		</layer>
	</layers>
	<edges>
		<edge from-layer="0" from-port="0" to-layer="9" to-port="0" />
		<edge from-layer="1" from-port="0" to-layer="2" to-port="0" />
		<edge from-layer="2" from-port="1" to-layer="5" to-port="0" />
		<edge from-layer="3" from-port="0" to-layer="4" to-port="0" />
		<edge from-layer="4" from-port="1" to-layer="5" to-port="1" />
		<edge from-layer="5" from-port="2" to-layer="7" to-port="0" />
		<edge from-layer="6" from-port="0" to-layer="7" to-port="1" />
		<edge from-layer="7" from-port="2" to-layer="8" to-port="0" />
		<edge from-layer="8" from-port="1" to-layer="9" to-port="1" />
		<edge from-layer="9" from-port="2" to-layer="23" to-port="0" />
		<edge from-layer="10" from-port="0" to-layer="11" to-port="0" />
		<edge from-layer="11" from-port="1" to-layer="13" to-port="0" />
		<edge from-layer="12" from-port="0" to-layer="13" to-port="1" />
		<edge from-layer="13" from-port="2" to-layer="14" to-port="0" />
		<edge from-layer="14" from-port="1" to-layer="16" to-port="0" />
		<edge from-layer="15" from-port="0" to-layer="16" to-port="1" />
		<edge from-layer="16" from-port="2" to-layer="17" to-port="0" />
		<edge from-layer="17" from-port="1" to-layer="19" to-port="0" />
		<edge from-layer="18" from-port="0" to-layer="19" to-port="1" />
		<edge from-layer="19" from-port="2" to-layer="21" to-port="0" />
		<edge from-layer="20" from-port="0" to-layer="21" to-port="1" />
		<edge from-layer="21" from-port="2" to-layer="22" to-port="0" />
		<edge from-layer="22" from-port="1" to-layer="23" to-port="1" />
		<edge from-layer="23" from-port="2" to-layer="24" to-port="0" />
	</edges>
	<rt_info>
		<info name="OpenVINO Runtime" value="2026.4.1-22982-e213a147257-releases/2026/4" />
		<nncf>
			<weight_compression>
				<group_size value="-1" />
				<mode value="int3_sym" />
			</weight_compression>
		</nncf>
		<wcompress>
			<effort value="fast" />
			<transforms value="gqd2ZXJzaW9uAap0cmFuc2Zvcm1zkA==" />
			<u3_order value="planes" />
			<version value="0.1.0" />
			<weights value="1 x int3_sym, per channel" />
		</wcompress>
	</rt_info>
</net>
